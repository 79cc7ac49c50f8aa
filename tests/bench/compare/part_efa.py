"""Real NCCL's all-reduce on an emulated EFA, over Ferry and over aws-ofi-nccl.

Both use the libfabric on the library path, and both ranks use the one NIC. aws-ofi-nccl needs a
libfabric that was built with CUDA, and registers a buffer on the GPU even for host traffic.
"""

import contextlib
import functools
import tempfile
from pathlib import Path

from emulator import FERRYD_ON_EFA, ONE_EFA, running_fabric
from part_emulated import ferry, measure
from part_nccl import Timer
from rig import running_daemons

FERRY, RIVAL = "efa/ferry", "efa/aws"
# Copies to a GPU would hide all else.
HOST_BUFFERS = {"NCCL_NET_GDR_LEVEL": "LOC"}


def aws(timer, fabric):
    run = functools.partial(timer.report, plugin=timer.options.aws)
    return measure(fabric, run, {"NCCL_NET": "Libfabric"} | HOST_BUFFERS | timer.options.aws_env)


def compare(options, results):
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ferry-")))
        timer = Timer(options, results, directory)
        fabric = stack.enter_context(running_fabric(
            options.build, ONE_EFA, ["--nodes=1", "--poll", "--real-sysfs", "--cuda=auto"]))
        runs = {}
        if options.wants("ferry"):
            daemons = stack.enter_context(running_daemons(
                options.build, [[*FERRYD_ON_EFA, "gpu.mode=off", *options.settings]] * 2,
                entries=[fabric.entry(0)] * 2))
            runs[FERRY] = functools.partial(ferry, timer, fabric, daemons)
        if options.wants("aws"):
            runs[RIVAL] = functools.partial(aws, timer, fabric)
        results.take_turns(options.rounds, runs)
