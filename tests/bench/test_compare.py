"""scripts/compare's arithmetic, on saved results that are made up for the purpose."""

import json
import subprocess

import pytest

from rig import ROOT


def compare(*arguments):
    return subprocess.run([ROOT / "scripts/compare", *arguments], capture_output=True, text=True,
                          timeout=60, check=False)


def report_on(tmp_path, samples, failures=()):
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps({"about": {"cores": 2}, "samples": samples, "failures": failures}))
    return compare("--from", saved)


def verdicts(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()
            if line.endswith((" met", " MISSED"))]


def test_targets_use_medians_and_the_fastest_socket(tmp_path):
    result = report_on(tmp_path, {
        "nccl/ferry": {"GB/s at 64M": [1, 9, 90], "CPU s/GB at 64M": [0.5], "us at 8": [36]},
        "nccl/socket": {"GB/s at 64M": [3, 3, 3], "CPU s/GB at 64M": [0.7], "us at 8": [30]},
        "nccl/socket 2,1,2,4": {"GB/s at 64M": [6, 6, 60], "CPU s/GB at 64M": [1]},
        "nccl/socket 1,1,4,4": {"GB/s at 64M": [10, 10, 1], "CPU s/GB at 64M": [2]},
    })
    assert result.returncode == 0
    ferry = "GB/s at 64M nccl/ferry 9 (0.5 CPU s/GB)"
    assert verdicts(result) == [
        f"{ferry} nccl/socket 3 (0.7 CPU s/GB) 3x >= 3x met",
        f"{ferry} nccl/socket 1,1,4,4 10 (2 CPU s/GB) 0.9x >= 1.4x MISSED",
        "CPU s/GB at 64M nccl/ferry 0.5 nccl/socket 1,1,4,4 2 0.25x <= 1x met",
        "us at 8 nccl/ferry 36 nccl/socket 30 1.2x <= 1x MISSED",
    ]


def test_an_untuned_socket_does_not_stand_in_for_a_tuned_one(tmp_path):
    result = report_on(tmp_path, {"nccl/ferry": {"GB/s at 1M": [9]},
                                  "nccl/socket": {"GB/s at 1M": [1]}})
    assert (result.returncode, verdicts(result)) == (0, [])


def test_the_emulated_table_is_marked_and_has_both_transports(tmp_path):
    def samples(micros, requests):
        return {"us at 8 after 5 ms": micros, "requests at 8 after 5 ms": [requests]}

    result = report_on(tmp_path, {"emulated/ferry": samples([30, 15, 12], 6),
                                  "emulated/ib": samples([10], 8) | {"us at 1M hollow": [90]}})
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.returncode == 0
    assert "EMULATED" in result.stdout and "TCP" not in result.stdout
    assert lines[-3:] == ["all-reduce us ratio CPU us requests doorbells receives completions",
                          "8 after 5 ms 15 / 10 1.50x - / - 6 / 8 - / - - / - - / -",
                          "1M hollow - / 90 - - / - - / - - / - - / - - / -"]


def test_a_failed_run_is_reported(tmp_path):
    result = report_on(tmp_path, {}, ["nccl/aws: status 1"])
    assert result.returncode == 1
    assert "FAILED nccl/aws" in result.stdout


@pytest.mark.parametrize("argument", ["speed", "--only=mpi", "--sizes=1X", "--rounds=0",
                                      "--aws=/no/such.so", "--tuning=2", "--ferry-env=X"])
def test_wrong_usage(argument):
    assert compare(argument).returncode == 2
