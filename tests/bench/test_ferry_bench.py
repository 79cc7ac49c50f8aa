"""ferry-bench's checks, output and usage, against a plugin that commits faults on demand."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["FERRY_BUILD"])
FAULTY = BUILD / "tests/bench/libfaulty-plugin.so"
WARM_UP, TIMED = 0, 1
ALWAYS = -1


def bench(*arguments, fault="", run=TIMED, at=1):
    return subprocess.run(
        [BUILD / "client/bench/ferry-bench", "--plugin", FAULTY, *arguments],
        env=os.environ | {"FAULT": fault, "FAULT_RUN": str(run), "FAULT_AT": str(at)},
        capture_output=True, text=True, timeout=60, check=False)


def stream(*arguments, size="256K", **fault):
    return bench("--tests=bandwidth", "--seconds=0.01", "--sizes", size, *arguments, **fault)


def assert_fails(result, text, status=1):
    assert result.returncode == status
    assert text in result.stderr


def test_json_holds_every_test_and_adds_up():
    result = bench("--json", "--seconds=0.01", "--sizes=1,13,65537", "--connections=3",
                   "--idle-connections=70", "--tests=latency,bandwidth,registration,idle",
                   f"--watch={os.getpid()}")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["plugin"], report["abi"], report["device"]) == ("faulty", 6, "memcpy")
    assert [row["size"] for row in report["latency"]] == [1, 13, 65537]
    assert all(0 < row["median_us"] <= row["p99_us"] for row in report["latency"])
    for row in report["bandwidth"]:
        assert row["messages"] >= 3 * 2 * 8
        moved = row["size"] * row["messages"] / 1e9
        assert row["gb_per_second"] == pytest.approx(moved / row["seconds"], rel=1e-4)
    assert report["idle_setup_seconds"] > 0
    assert report["registration"]["mean_ns"] > 0
    assert report["idle"]["seconds"] >= 0.01


def test_table_has_a_row_for_each_size():
    result = bench("--seconds=0.01", "--sizes=8,1M", "--private-memory", "--window=32")
    assert result.returncode == 0, result.stderr
    rows = [line.split() for line in result.stdout.splitlines() if line[:8].strip().isdigit()]
    assert [(row[0], row[1], len(row)) for row in rows] == [("8", "B", 7), ("1", "MiB", 7)]


@pytest.mark.parametrize("run", [WARM_UP, TIMED])
@pytest.mark.parametrize("size", ["1", "8", "256K"])
@pytest.mark.parametrize("fault", ["drop", "repeat", "swap", "unwritten", "half", "shorten"])
def test_one_bad_message_fails_the_run(fault, size, run):
    result = stream("--json", size=size, fault=fault, run=run, at=3 if fault == "swap" else 9)
    assert_fails(result, ": message ")
    assert result.stdout == ""


def test_latency_checks_its_data_too():
    result = bench("--tests=latency", "--sizes=8", "--seconds=0.01", fault="flip")
    assert_fails(result, "message 1 has wrong data")


@pytest.mark.parametrize("arguments, run, at", [
    ([], WARM_UP, 1), ([], TIMED, ALWAYS), (["--check-all"], TIMED, 1)])
def test_a_flipped_bit_between_stamps_is_found(arguments, run, at):
    assert_fails(stream(*arguments, fault="flip", run=run, at=at), "wrong data near byte 87376")


def test_a_plugin_error_is_named():
    assert_fails(stream(fault="error"), "isend failed: remote error")


@pytest.mark.parametrize("fault", ["hang", "refuse"])
def test_a_stall_ends_at_the_timeout(fault):
    assert_fails(stream("--timeout=0.5", fault=fault), "no progress for 0.5 s")


@pytest.mark.parametrize("arguments, text", [
    (["--plugin=/no/such/plugin.so"], "/no/such/plugin.so"),
    (["--plugin=libm.so.6"], "not an NCCL net plugin"),
    (["--abi=9"], "does not export NCCL's net ABI v9"),
    (["--device=1"], "there is no device 1"),
    (["--fork", "--device=1"], "there is no device 1"),
    (["--listen=127.0.0.1:0", "--timeout=0.2"], "no progress"),
])
def test_what_cannot_start_says_why(arguments, text):
    assert_fails(bench(*arguments), text)


@pytest.mark.parametrize("listening, text", [(False, "waiting for a listener"), (True, "greeting")])
def test_connecting_to_nobody_is_bounded(listening, text):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        port = silent.getsockname()[1]
        assert_fails(bench(f"--connect=127.0.0.1:{port}", "--timeout=0.5"), text)


@pytest.mark.parametrize("arguments", [
    "--sizes=0", "--sizes=2G", "--sizes=8,", "--sizes=1X", "--sizes=-1", "--window=33",
    "--seconds=nan", "--tests=speed", "--abi=5", "--connect=nowhere", "--nonsense", "stray",
    "--fork --listen=127.0.0.1:0", "--listen=127.0.0.1:0 --sizes=8"])
def test_wrong_usage(arguments):
    assert_fails(bench(*arguments.split()), "see --help", status=2)
