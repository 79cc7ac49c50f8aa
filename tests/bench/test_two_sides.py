"""ferry-bench's modes with two processes, through Ferry's plugin and two daemons."""

import json
import os
import subprocess

import pytest

import rig

BUILD = rig.Build(os.environ["FERRY_BUILD"])
QUICK = ["--json", "--sizes=8,300K", "--seconds=0.02", "--connections=2", "--idle-connections=40"]

pytestmark = pytest.mark.skipif(BUILD.missing(), reason=f"not built: {BUILD.missing()}")


@pytest.fixture(scope="module", name="daemons")
def two_daemons():
    with rig.running_daemons(BUILD, [[], []]) as daemons:
        yield daemons


@pytest.fixture(name="start")
def starter():
    started = []

    def start(daemon, *arguments):
        started.append(subprocess.Popen(
            [BUILD.ferry_bench, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            text=True, env=os.environ | {"FERRY_RUNTIME_DIR": str(daemon.directory)}))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def report_of(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return json.loads(output)


def bytes_received(daemon):
    return daemon.ask("stats")["traffic"]["bytes_received"]


def address_of(listener):
    return "127.0.0.1:" + listener.stderr.readline().split()[-1]


def test_the_second_process_uses_the_second_daemon(daemons, start):
    before = bytes_received(daemons[1])
    report = report_of(start(daemons[0], *QUICK, f"--second-runtime-dir={daemons[1].directory}"))
    assert (report["plugin"], report["mode"]) == ("ferry", "two processes")
    streamed = sum(row["size"] * row["messages"] for row in report["bandwidth"])
    assert rig.wait_until(lambda: bytes_received(daemons[1]) - before >= streamed > 0, 30)


def test_the_listener_follows_the_plan_of_the_side_that_connects(daemons, start):
    listener = start(daemons[1], "--listen=127.0.0.1:0", "--abi=6")
    report = report_of(start(daemons[0], *QUICK, f"--connect={address_of(listener)}"))
    assert [row["size"] for row in report["latency"]] == [8, 300 * 1024]
    assert listener.wait(timeout=120) == 0


def test_one_side_fails_when_the_other_dies(daemons, start):
    before = bytes_received(daemons[1])
    listener = start(daemons[1], "--listen=127.0.0.1:0")
    first = start(daemons[0], "--seconds=600", "--timeout=600", f"--connect={address_of(listener)}")
    assert rig.wait_until(lambda: bytes_received(daemons[1]) > before, 60)
    listener.kill()
    assert first.wait(timeout=120) == 1


@pytest.mark.parametrize("text, is_a_time", [
    ("30", True), ("30s", True), ("1e3", True), ("500ms", True), ("", True), ("soon", False),
    ("-1", False)])
def test_doctor_and_the_plugin_agree_on_ferry_timeout(daemons, text, is_a_time):
    for command in ([BUILD.ferryctl, "doctor"],
                    [BUILD.ferry_bench, "--tests=registration", "--seconds=1ms"]):
        said = subprocess.run(
            command, text=True, capture_output=True, timeout=120, check=False, env=os.environ | {
                "FERRY_RUNTIME_DIR": str(daemons[0].directory), "FERRY_TIMEOUT": text})
        assert said.stdout and ("is not a time" not in said.stdout + said.stderr) == is_a_time
