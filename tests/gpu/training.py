"""PyTorch's training, which must give the losses that it gives over NCCL's Socket."""

import functools
import importlib
import random
import time

from ranks import RANKS
from rig import NCCL_SOCKET
from scene import Skip, require

DISTURBANCES_MAX = 20
# One stretch of training for each disturbance, and an undisturbed one at each end.
STRETCHES = DISTURBANCES_MAX + 2

socket_losses = []


def losses_over_socket(scene):
    if scene.options.nccl:
        raise Skip("PyTorch trains only with its own NCCL")
    if not socket_losses:
        # DistributedDataParallel needs this, and it takes seconds that the forks can share.
        importlib.import_module("torch._dynamo")
        with scene.job_on([NCCL_SOCKET] * RANKS, "train", stretches=STRETCHES) as job:
            losses = job.finish()
        require("via NET/Socket" in job.nccl_log(0), "the reference did not use Socket")
        require(all(each[-1] < each[0] for each in losses), "the reference did not learn")
        socket_losses.extend(losses)
    return socket_losses


def kill_and_restart(daemon):
    daemon.require_running()
    daemon.kill()
    daemon.start()
    daemon.wait_until_ready()


def kills(daemons):
    return [functools.partial(kill_and_restart, daemon) for daemon in daemons]


def train(scene, reference, disturbances, nccl=None):
    """Calls each disturbance early in a stretch of its own. Returns the job, and what was seen."""
    moments = random.Random(1)
    with scene.job("train", nccl, stretches=STRETCHES, disturbances=len(disturbances)) as job:
        for disturb in disturbances:
            job.hear(0)
            time.sleep(moments.uniform(0, 0.015))
            disturb()
            job.tell(0)
        losses = job.finish()
    for number in range(RANKS):
        for step, (loss, expected) in enumerate(zip(losses[number], reference[number])):
            require(loss == expected, f"rank {number}, step {step}: loss {loss}, not {expected}")
    return job, (f"{len(losses[0])} steps, loss {losses[0][0]:.4f} to {losses[0][-1]:.4f}, "
                 "as over Socket")
