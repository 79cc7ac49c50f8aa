"""The kill test and the outages on Soft-RoCE. One boot serves them all."""
import os
import platform
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FERRY_BUILD", ROOT / "build")).resolve()
RUNS = {
    "jobs_outlive_random_kills": "kills --kills 4",
    "an_outage_only_pauses_a_job": "outages",
    "joined_rails_lose_one_and_get_it_back": "outages",
    "a_spare_rail_stands_in_until_the_repair": "outages",
    "past_the_deadline_both_ends_learn_why": "outages",
}

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the guest needs x86-64")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    if b"libasan" in (BUILD / "daemon/ferryd").read_bytes():
        pytest.skip("ASan is too slow in the guest")
    directory = tmp_path_factory.mktemp("guest")
    script = "".join(("guest-link can-cut 2>cannot-cut && " if program == "outages" else "")
                     + f'{{ "$FERRY_PROGRAMS"/test_{program} {case}; echo "exit $?"; }} '
                     f'>{case} 2>&1; true\n' for case, program in RUNS.items())
    environment = {**os.environ, "FERRY_PROGRAMS": str(BUILD / "tests/survival"),
                   "FERRY_TEST_NEAR": "rxe0", "FERRY_TEST_FAR": "rxe1",
                   "CMOCKA_MESSAGE_OUTPUT": "TAP"}
    subprocess.run([ROOT / "scripts/guest", "--second-rail", "--writable", directory,
                    "sh", "-c", script], cwd=directory, env=environment, check=True)
    return directory


@pytest.mark.parametrize("case", RUNS)
def test_on_soft_roce(logs, case):
    if RUNS[case] == "outages" and (reason := (logs / "cannot-cut").read_text()):
        pytest.skip(reason.strip())
    log = (logs / case).read_text()
    assert f"\nok 1 - {case}" in log and log.endswith("exit 0\n"), log
