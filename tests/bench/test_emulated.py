"""What scripts/compare and tests/gpu/run do with the emulated NIC, as far as it needs no GPU."""

import json
import os
import subprocess

import pytest

import emulator
import rig

BUILD = rig.Build(os.environ["FERRY_BUILD"])
OBSTACLE = emulator.why_it_cannot_run() or BUILD.missing(BUILD.emulated_nic)

pytestmark = pytest.mark.skipif(bool(OBSTACLE), reason=f"cannot run: {OBSTACLE}")


@pytest.fixture(name="part")
def part_emulated(monkeypatch):
    monkeypatch.syspath_prepend(rig.ROOT / "tests/bench/compare")
    return __import__("part_emulated")


def stream(fabric, daemons):
    """Returns ferry-bench's row, with the counters as allreduce-timer's probe would add them."""
    before = fabric.counters()
    output = subprocess.check_output(
        [BUILD.ferry_bench, "--json", f"--plugin={BUILD.plugin}", "--tests=bandwidth",
         "--sizes=64K", "--seconds=0.02", f"--second-runtime-dir={daemons[1].directory}"],
        env=os.environ | {"FERRY_RUNTIME_DIR": str(daemons[0].directory)}, timeout=120)
    return json.loads(output)["bandwidth"][0] | {"before": before, "after": fabric.counters()}


def test_each_daemon_has_a_nic_of_its_own_and_the_counts_show_the_traffic(part):
    with emulator.running_fabric(BUILD, emulator.TWO_NICS, ["--nodes=1"]) as fabric:
        with part.daemons_on(fabric, BUILD, []) as daemons:
            used = [[nic["name"] for nic in daemon.ask("nics")["nics"] if nic["usable"]]
                    for daemon in daemons]
            row = stream(fabric, daemons)
    assert used == [["mlx5_0"], ["mlx5_1"]]
    metrics = part.metrics_of(row | {"operations": row["messages"], "median_us": 1})
    assert all(metrics[f"{name} at 64K"] > 0 for name in part.COUNTS)
    assert metrics["requests at 64K"] >= 1


@pytest.mark.parametrize("layout", [[], ["--fork"]])
def test_every_put_that_is_counted_has_crossed_the_nic(part, layout):
    with emulator.running_fabric(BUILD, emulator.TWO_NICS, ["--nodes=1"]) as fabric:
        with part.daemons_on(fabric, BUILD, []) as daemons:
            report = json.loads(subprocess.check_output(
                [BUILD.ferry_bench, "--json", f"--plugin={BUILD.plugin}", "--tests=put",
                 "--sizes=8,256K", "--seconds=0.02", "--check-all", *layout],
                env=os.environ | {"FERRY_RUNTIME_DIR": str(daemons[0].directory)}, timeout=120))
            puts = daemons[0].ask("stats")["one_sided_puts"]
        counts = emulator.totals(fabric.counters())
    rows = report["put_latency"] + report["put_bandwidth"]
    assert len(rows) == 4 and puts > sum(row["messages"] for row in rows) > 0
    assert counts["write_bytes"] + counts["write_with_immediate_bytes"] > \
        sum(row["messages"] * row["size"] for row in rows)


def row_with(before, after):
    return {"size": 8, "operations": 10, "median_us": 7, "cpu_seconds": 1e-4,
            "watched_cpu_seconds": 2e-4, "before": before, "after": after}


def test_counts_are_of_the_timed_part_and_both_nics(part):
    def nic(count):
        return {"send_requests": count, "doorbells": count // 2, "receives_posted": 2 * count,
                "completions": 3 * count, "send_bytes": count, "commands": {}}

    row = row_with({"a": nic(100), "b": nic(200)}, {"a": nic(120), "b": nic(240)})
    assert part.metrics_of(row, " hollow") == pytest.approx({
        "us at 8 hollow": 7, "CPU us at 8 hollow": 30, "requests at 8 hollow": 6,
        "doorbells at 8 hollow": 3, "receives at 8 hollow": 12, "completions at 8 hollow": 18})


def test_a_run_that_went_round_the_nics_fails(part):
    idle = {"a": {"send_bytes": 5}}
    with pytest.raises(rig.Failure, match="carried nothing"):
        part.metrics_of(row_with(idle, idle))


def test_a_fabric_that_cannot_start_says_why():
    with pytest.raises(rig.Failure, match="no machine called nonesuch"):
        with emulator.running_fabric(BUILD, "nonesuch", []):
            pytest.fail("it started")


def test_the_gpu_checks_refuse_a_missing_library():
    result = subprocess.run([rig.ROOT / "tests/gpu/run", "verbs", "--nccl=/no/such.so"],
                            capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 2
    assert "there is no file /no/such.so" in result.stderr
