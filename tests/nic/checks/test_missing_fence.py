"""The test that kills daemons catches one that does not fence."""

import os
import re
import subprocess
from pathlib import Path

import pytest


def test_killing_daemons_catches_a_missing_fence():
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode:
        pytest.skip("the emulated NIC needs root, and a mount namespace")
    tests = Path(os.environ["FERRY_BUILD"]) / "tests"
    done = subprocess.run(
        [tests / "nic/emulated-nic", "run", "ib", "--", tests / "survival/test_kills", "--kills",
         "400", "--only-astray", "1", "jobs*"], text=True, capture_output=True, check=False,
        env=os.environ | {"FERRY_TEST_FERRYD": str(tests / "survival/ferryd-bad-fencing")})
    assert done.returncode
    assert re.search("after its receive had completed|over wrong data|is wrong",
                     done.stdout + done.stderr)
