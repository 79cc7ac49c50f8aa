"""Who `doctor` says will carry one-sided traffic, on an emulated node with a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
import emulator  # noqa: E402
import rig  # noqa: E402

BUILD = rig.Build(os.environ["FERRY_BUILD"])

pytestmark = pytest.mark.skipif(bool(emulator.why_it_cannot_run()), reason="needs root")


@pytest.mark.parametrize("mode, variables, level, words", [
    ("auto", {"NCCL_GIN_TYPE": "2"}, "ok", "Ferry carries one-sided and GPU-initiated"),
    ("staged", {}, "note", "drive them directly (GDAKI)"),
    ("auto", {"FERRY_ONE_SIDED": "Off"}, "note", "NCCL's own IB code will"),
    ("auto", {"NCCL_RMA_PLUGIN": "other"}, "note", "NCCL_RMA_PLUGIN=other is tried first"),
    ("off", {}, "warning", "not every NIC takes GPU memory; NCCL's own IB code will"),
    ("off", {"NCCL_IB_DISABLE": "1"}, "note", "windows will be NULL")])
def test_the_carrier_is_named(mode, variables, level, words):
    with emulator.running_fabric(BUILD, "ib", ["--nodes=1", "--cuda=fake"]) as fabric:
        with rig.running_daemons(BUILD, [[*emulator.FERRYD_ON_VERBS, f"gpu.mode={mode}"]],
                                 entries=[fabric.entry(0)]) as [daemon]:
            assert mode != "auto" or rig.wait_until(
                lambda: daemon.ask("nics")["nics"][0]["gpu_direct"], 60)
            report = subprocess.run(
                [*fabric.entry(0), BUILD.ferryctl, "--json", "doctor"], stdout=subprocess.PIPE,
                env=os.environ | variables | {"FERRY_RUNTIME_DIR": str(daemon.directory)}).stdout
    [found] = [each for each in json.loads(report)["findings"] if each["check"] == "one-sided"]
    assert found["level"] == level and words in found["cause"]
