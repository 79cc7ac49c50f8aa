"""The simulation itself: it catches planted bugs, and a seed replays exactly."""
import os
import re
import subprocess
from pathlib import Path

import pytest


def run(program, *arguments):
    path = Path(os.environ["FERRY_BUILD"]) / "tests/simulation" / program
    return subprocess.run([path, *arguments], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("bug, verdict", [
    ("fencing", "(?:is written after|lands after|that no fence has stopped)"),
    ("acknowledgement", "completes before it is delivered"),
    ("double_signal", "a signal is applied twice"),
    ("replayed_signal", "a signal is applied twice"),
    ("early_signal", "a signal comes before its data"),
])
def test_a_planted_bug_is_caught_and_replayed(bug, verdict):
    kind = ["--one-sided"] if "signal" in bug else ["--keep-going"]
    found = run(f"ferry-sim-bad-{bug}", "--seeds", "400", *kind)
    assert found.returncode == 1
    caught = re.search(f"seed .*{verdict}.*\nreplay it with: ferry-sim (.*)\n", found.stderr)
    assert caught

    replay = caught[1].split()
    assert run(f"ferry-sim-bad-{bug}", *replay).stderr == caught[0]
    assert run("ferry-sim", *replay).returncode == 0


def digest(*arguments):
    return int(re.search(r"digest +(\d+)", run("ferry-sim", *arguments).stdout)[1])


def test_a_seed_does_not_depend_on_those_before_it():
    alone = sum(digest("--seed", str(seed)) for seed in range(1, 11))
    assert digest("--seeds", "10") == alone % 2**64


@pytest.mark.parametrize("arguments", [["--seeds", "many"], ["--seeds", "0"], ["extra"]])
def test_wrong_usage_is_refused(arguments):
    result = run("ferry-sim", *arguments)
    assert result.returncode == 2
    assert "Usage" in result.stderr
