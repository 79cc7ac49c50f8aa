"""Today's tests catch the faults that the release is known to have."""

import os
import subprocess

import pytest


@pytest.mark.skipif(os.geteuid() != 0, reason="mapping a job's memory takes root")
@pytest.mark.parametrize("case", ["partial_releases", "abandoned_registrations"])
def test_the_cache_model_catches_the_releases_wrong_data(today, release, case):
    done = subprocess.run(
        [today.directory / "tests/integration/test_cache_model", case], text=True, check=False,
        capture_output=True, env=os.environ | {"FERRY_TEST_PLUGIN": str(release.plugin)})
    assert done.returncode and "wrong bytes" in done.stdout + done.stderr
