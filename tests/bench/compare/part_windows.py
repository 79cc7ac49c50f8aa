"""Real NCCL's reduce-scatter on windows, with and without Ferry's offer of one-sided traffic.

The buffers are staged over loopback TCP.
"""

import functools
import tempfile
from pathlib import Path

from part_nccl import Timer, require_carried
from programs import ferry_daemons
from results import LATENCY, at
from rig import MIB, NCCL_GPU_BUFFERS

SIZES = (16 * 1024, MIB, 16 * MIB)
VARIABLES = {"offered": {}, "over GIN": {"NCCL_SYM_GIN_KERNELS_ENABLE": "1"},
             "withdrawn": {"FERRY_ONE_SIDED": "0"}}


def measure(timer, daemons, variables):
    options = timer.options
    environment = {"NCCL_NET": "ferry"} | NCCL_GPU_BUFFERS | variables | options.ferry_env
    report = timer.report(environment, options.build.plugin, daemons, options.sizes or SIZES,
                          arguments=["--scatter"])
    require_carried(daemons)
    return {at(LATENCY, row["size"]): row["median_us"] for row in report["all_reduce"]}


def compare(options, results):
    with tempfile.TemporaryDirectory(prefix="ferry-") as directory, \
            ferry_daemons(options, 2, "gpu.mode=staged") as daemons:
        timer = Timer(options, results, Path(directory))
        results.take_turns(options.rounds, {
            f"windows/{name}": functools.partial(measure, timer, daemons, variables)
            for name, variables in VARIABLES.items()})
