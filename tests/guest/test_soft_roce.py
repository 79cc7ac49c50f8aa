"""The fabric's and the data path's tests on Soft-RoCE, and scripts/guest itself, in one boot.

Emulation is slow, so only some cases run, and none on a build with sanitizers. FERRY_GUEST_ALL=1
runs them all. LD_LIBRARY_PATH chooses another libfabric.
"""
import json
import os
import platform
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FERRY_BUILD", ROOT / "build")).resolve()
ALL = os.environ.get("FERRY_GUEST_ALL") == "1"


def is_sanitized():
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    return any(each["name"] == "b_sanitize" and "address" in each["value"] for each in options)


def fabric(program, backend):
    return [BUILD / f"tests/fabric/test_{program}", backend, "rxe0", "rxe1"]


def data_path(program, backend, *cases, near="rxe0", far="rxe1"):
    return ["env", f"FERRY_TEST_BACKEND={backend}", f"FERRY_TEST_NEAR={near}",
            f"FERRY_TEST_FAR={far}", BUILD / f"tests/integration/test_{program}",
            *([] if ALL else cases)]


def rails(pattern):
    return [*data_path("rails", "verbs", near="rxe0,rxe2", far="rxe1,rxe3"), pattern]


CUTS = {
    "a restart in a flap on verbs": rails("*flap*"),
    "cables on verbs": fabric("cables", "verbs"),
}
RUNS = {
    "conformance on verbs": fabric("conformance", "verbs"),
    "messages on verbs": data_path("messages", "verbs"),
    "aborts on verbs": data_path("aborts", "verbs", "*receiver_dereg*", "*sender_closes*"),
    "GPU sharing on verbs": data_path("gpu_sharing", "verbs", "*trial*", "peer_memory*"),
    "messages on libfabric": data_path("messages", "libfabric", "every_size*"),
    "aborts on libfabric": data_path("aborts", "libfabric", "*receiver_closes*"),
    "rails on verbs": rails("!(*flap*)"),
    **CUTS,
}
if ALL:
    RUNS = {
        "conformance on libfabric": fabric("conformance", "libfabric"),
        "abi on verbs": data_path("abi", "verbs"),
        "memory on verbs": data_path("memory", "verbs"),
        "threads on verbs": data_path("threads", "verbs"),
        "staged GPU memory on verbs": data_path("gpu_staged", "verbs"),
        **RUNS,
    }

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the guest needs x86-64"),
    pytest.mark.skipif(is_sanitized() and not ALL, reason="too slow; set FERRY_GUEST_ALL=1"),
]


def script():
    def quoted(*words):
        return shlex.join(map(str, words))

    # Freed memory is overwritten, so that a library that goes on using it crashes.
    yield "export CMOCKA_MESSAGE_OUTPUT=TAP MALLOC_PERTURB_=165"
    yield quoted(ROOT / "tests/guest/two-daemons", BUILD) + " >nics.json 2>two-daemons"
    for name, command in RUNS.items():
        if name in CUTS:
            yield "guest-link can-cut 2>cannot-cut &&"
        yield f'{{ SECONDS=0; {quoted(*command)}; echo "exit $? after $SECONDS s"; }} &>"{name}"'
    yield "ls /sys/class/infiniband; echo complaint >&2; exit 42"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    logs = tmp_path_factory.mktemp("guest")
    result = subprocess.run([ROOT / "scripts/guest", "--second-rail", "--writable", logs,
                             "--timeout", "3600" if ALL else "900", "bash", "-c",
                             "\n".join(script())], cwd=logs, capture_output=True, text=True)
    assert result.returncode != 125, result.stderr
    return result, logs


def test_the_guest_returns_output_and_status(guest):
    result, _ = guest
    assert result.returncode == 42
    assert result.stdout.split() == ["rxe0", "rxe1", "rxe2", "rxe3"]
    assert result.stderr.endswith("complaint\n")


def test_two_daemons_need_no_other_setting(guest):
    report = (guest[1] / "nics.json").read_text()
    assert report, (guest[1] / "two-daemons").read_text()
    [nic] = [nic for nic in json.loads(report)["nics"] if nic["usable"]]
    assert (nic["name"], nic["backend"], nic["address"]) == ("rxe0", "verbs", "10.77.0.1")
    assert nic["bytes_sent"] >= 64 * 1024


@pytest.mark.parametrize("run", RUNS)
def test_on_soft_roce(guest, run):
    if run in CUTS and (reason := (guest[1] / "cannot-cut").read_text()):
        pytest.skip(reason.strip())
    log = (guest[1] / run).read_text()
    assert "\nok 1 " in log and log.splitlines()[-1].startswith("exit 0 "), log


def test_a_guest_that_does_not_finish_fails():
    result = subprocess.run([ROOT / "scripts/guest", "--timeout", "1", "sleep", "60"],
                            capture_output=True, text=True)
    assert result.returncode == 125
    assert "stopped after 1 s" in result.stderr
