"""Links to old daemons, on a node that has few ports left, as after many short connections."""
import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("FERRY_BUILD", Path(__file__).resolve().parents[2] / "build"))
IN_A_NAMESPACE = ["unshare", "--map-root-user", "--net"]
# Linux offers listeners the odd ports first, and the case retires more than there are.
SCRIPT = 'ip link set lo up && echo 40000 40299 >/proc/sys/net/ipv4/ip_local_port_range && "$@"'


def test_fences_find_fresh_addresses():
    if subprocess.run([*IN_A_NAMESPACE, "true"], check=False).returncode:
        pytest.skip("cannot make a network namespace")
    result = subprocess.run(
        [*IN_A_NAMESPACE, "sh", "-c", SCRIPT, "sh", BUILD / "tests/fabric/test_conformance",
         "legacy"],
        env=os.environ | {"FERRY_TEST_FILTER": "many_fences*", "CMOCKA_MESSAGE_OUTPUT": "TAP"},
        capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0 and "\nok 1 - many_fences" in result.stdout, result
