"""Real NCCL's all-reduce on the emulated NIC, over Ferry and over NCCL's own IB transport.

Both ranks are in one process, so they share a node, and each takes one of its two NICs.
"""

import contextlib
import functools
import shlex
import tempfile
from pathlib import Path

from emulator import FERRYD_ON_VERBS, NCCL_IB, TWO_NICS, running_fabric, totals
from part_nccl import Timer, require_carried
from results import LATENCY, size_name
from rig import MIB, Failure, running_daemons

FERRY, RIVAL = "emulated/ferry", "emulated/ib"
NICS = ("mlx5_0", "mlx5_1")
SIZES, HOLLOW_SIZES = (8, 16 * 1024), (MIB, 64 * MIB)
PAUSE_MS = 5
# Longer than whatever either transport writes for its own ends.
HOLLOW_FROM = 16 * 1024
CPU = "CPU us"
# Each is for one all-reduce, and both NICs.
COUNTS = {"requests": "send_requests", "doorbells": "doorbells", "receives": "receives_posted",
          "completions": "completions"}
PAUSED, HOLLOW = f" after {PAUSE_MS} ms", " hollow"


def metrics_of(row, kind=""):
    """Of a row from allreduce-timer, whose probe printed the NICs' counters."""
    counts = totals(row["after"])
    counts.subtract(totals(row["before"]))
    if not counts["write_bytes"] + counts["write_with_immediate_bytes"] + counts["send_bytes"]:
        raise Failure("the emulated NICs carried nothing")
    sums = {CPU: 1e6 * (row["cpu_seconds"] + row["watched_cpu_seconds"])}
    sums |= {name: counts[counter] for name, counter in COUNTS.items()}
    each = {LATENCY: row["median_us"]} | {name: sums[name] / row["operations"] for name in sums}
    return {f"{name} at {size_name(row['size'])}{kind}": value for name, value in each.items()}


def measure(fabric, run, environment):
    """`run` is Timer.report, with what is special to one transport."""
    run = functools.partial(run, entry=fabric.entry(0))
    probe = f"--probe={shlex.join([*fabric.command, 'counters'])}"
    fabric.set("*", "hollow=0")
    moved = run(environment, sizes=SIZES, arguments=[probe, f"--pause={PAUSE_MS / 1000}"])
    fabric.set("*", f"hollow={HOLLOW_FROM}")
    # The other protocols would wait for flags in the data, which never lands.
    hollow = run(environment | {"NCCL_PROTO": "Simple"}, sizes=HOLLOW_SIZES,
                 arguments=[probe, "--unchecked"])

    metrics = {}
    for rows, kind in ((moved["all_reduce"], ""), (moved["after_pause"], PAUSED),
                       (hollow["all_reduce"], HOLLOW)):
        for row in rows:
            metrics |= metrics_of(row, kind)
    return metrics


def ferry(timer, fabric, daemons):
    run = functools.partial(timer.report, plugin=timer.options.build.plugin, daemons=daemons)
    metrics = measure(fabric, run, {"NCCL_NET": "ferry"} | timer.options.ferry_env)
    require_carried(daemons)
    return metrics


def ib(timer, fabric):
    run = functools.partial(timer.report, variables=[f"NCCL_IB_HCA=={nic}" for nic in NICS])
    return measure(fabric, run, NCCL_IB)


def daemons_on(fabric, build, settings):
    return running_daemons(
        build, [[*FERRYD_ON_VERBS, f"nics.include={nic}", *settings] for nic in NICS],
        entries=[fabric.entry(0)] * len(NICS))


def compare(options, results):
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ferry-")))
        timer = Timer(options, results, directory)
        # With no dma-bufs, both use host buffers: copies to a GPU would hide all else.
        fabric = stack.enter_context(running_fabric(
            options.build, TWO_NICS, ["--nodes=1", "--poll", "--real-sysfs", "--set=dmabuf=off"]))
        runs = {}
        if options.wants("ferry"):
            daemons = stack.enter_context(
                daemons_on(fabric, options.build, ["gpu.mode=off", *options.settings]))
            runs[FERRY] = functools.partial(ferry, timer, fabric, daemons)
        if options.wants("ib"):
            runs[RIVAL] = functools.partial(ib, timer, fabric)
        results.take_turns(options.rounds, runs)
