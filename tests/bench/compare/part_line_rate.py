"""How busy one worker keeps a hollow emulated NIC of 800 Gbit/s, with messages of 128 KiB."""

import functools

from emulator import TWO_NICS, running_fabric
from part_emulated import HOLLOW_FROM, daemons_on
from programs import ferry_bench, result_of

SERIES, BUSY = "line-rate/ferry", "% of an emulated 800 Gbit/s"
GB_PER_SECOND = 100
CORES = 6


def measure(options, daemons):
    report = result_of(ferry_bench(options, daemons, "--tests=bandwidth", "--sizes=128K",
                                   "--window=32", "--unchecked",
                                   f"--seconds={options.seconds or 0.3}"))
    return {BUSY: 100 * report["bandwidth"][0]["gb_per_second"] / GB_PER_SECOND}


def compare(options, results):
    settings = ["speed=800", f"hollow={HOLLOW_FROM}", f"hollow_rate={GB_PER_SECOND}"]
    fabric_options = ["--nodes=1", "--poll", *(f"--set={each}" for each in settings)]
    with running_fabric(options.build, TWO_NICS, fabric_options) as fabric:
        with daemons_on(fabric, options.build,
                        ["gpu.mode=off", "engine.workers=1", *options.settings]) as daemons:
            results.take_turns(options.rounds,
                               {SERIES: functools.partial(measure, options, daemons)})
