"""Puts with a signal beside sends, with ferry-bench and host memory on the emulated NIC."""

import functools

from emulator import TWO_NICS, running_fabric
from part_emulated import daemons_on
from programs import ferry_bench, result_of
from results import BANDWIDTH, LATENCY, at
from rig import MIB

SENDS, PUTS, RATE = "puts/sends", "puts/puts", "M/s at 8"
CORES = 6


def measure(options, daemons, tests, prefix):
    def run(*arguments):
        report = result_of(ferry_bench(options, daemons, f"--tests={tests}", *arguments,
                                       f"--seconds={options.seconds or 0.2}"))
        return report[f"{prefix}latency"][0], report[f"{prefix}bandwidth"][0]

    latency, small = run("--sizes=8", "--window=32", "--connections=8")
    return {at(LATENCY, 8): latency["median_us"], RATE: small["messages"] / small["seconds"] / 1e6,
            at(BANDWIDTH, MIB): run("--sizes=1M")[1]["gb_per_second"]}


def compare(options, results):
    # Where cores are short, the NICs share a thread, and one daemon serves both ends.
    is_roomy = results.about["cores"] >= CORES
    with running_fabric(options.build, TWO_NICS, ["--nodes=1", *["--poll"] * is_roomy]) as fabric:
        with daemons_on(fabric, options.build,
                        ["gpu.mode=off", "engine.workers=1", *options.settings]) as daemons:
            run = functools.partial(measure, options, daemons[:1 + is_roomy])
            results.take_turns(options.rounds, {
                SENDS: functools.partial(run, "latency,bandwidth", ""),
                PUTS: functools.partial(run, "put", "put_")})
