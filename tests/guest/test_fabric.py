"""The fabric's own tests on Soft-RoCE, and scripts/guest itself. One boot serves them all."""
import os
import platform
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("FERRY_BUILD", ROOT / "build")).resolve() / "tests/fabric"
RUNS = ["conformance verbs", "conformance libfabric", "cables verbs"]
SCRIPT = """
for run; do
    set -- $run
    CMOCKA_MESSAGE_OUTPUT=TAP "$FERRY_PROGRAMS/test_$1" "$2" rxe0 rxe1 >"$run" 2>&1
    echo "exit $?" >>"$run"
done
ls /sys/class/infiniband
echo complaint >&2
exit 42
"""

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the guest needs x86-64")


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    logs = tmp_path_factory.mktemp("guest")
    command = [ROOT / "scripts/guest", "--second-rail", "--writable", logs, "sh", "-c", SCRIPT]
    result = subprocess.run([*command, "sh", *RUNS], cwd=logs, capture_output=True, text=True,
                            env={**os.environ, "FERRY_PROGRAMS": str(PROGRAMS)})
    assert result.returncode != 125, result.stderr
    return result, logs


def test_the_guest_returns_output_and_status(guest):
    result, _ = guest
    assert result.returncode == 42
    assert result.stdout.split() == ["rxe0", "rxe1", "rxe2", "rxe3"]
    assert result.stderr.endswith("complaint\n")


@pytest.mark.parametrize("run", RUNS)
def test_on_soft_roce(guest, run):
    log = (guest[1] / run).read_text()
    assert "\nok 1 " in log and log.endswith("exit 0\n"), log


def test_a_guest_that_does_not_finish_fails():
    result = subprocess.run([ROOT / "scripts/guest", "--timeout", "1", "sleep", "60"],
                            capture_output=True, text=True)
    assert result.returncode == 125
    assert "stopped after 1 s" in result.stderr
