"""NCCL's windows, one-sided host calls and GIN kernels: staged over TCP, and on the emulated NIC's
dma-buf way."""

import contextlib
import functools
import re
import subprocess
import time
from pathlib import Path

import training
from emulated_checks import DMABUF, on_fabric, on_verbs
from ranks import RANKS
from rig import MIB
from scene import Skip, require

OLDEST = 23003
# Otherwise NCCL would drive the emulated NIC itself.
THROUGH_THE_PLUGIN = {"NCCL_GIN_TYPE": "2"} | DMABUF.nccl
KILLS_OF_EACH_DAEMON = 3


def headers(scene):
    include = scene.options.nccl and scene.options.nccl.parents[1] / "include"
    if not include or not (include / "nccl.h").exists():
        raise Skip("name an NCCL with --nccl, whose headers are in ../include")
    if int(re.search(r"NCCL_VERSION_CODE (\d+)", (include / "nccl.h").read_text())[1]) < OLDEST:
        raise Skip("this NCCL is too old")
    return include


@functools.cache
def built_kernels(include, directory):
    library = directory / "gin_kernels.so"
    built = subprocess.run(["nvcc", "-std=c++17", "-arch=native", "--shared", "-Xcompiler=-fPIC",
                            f"-I{include}", Path(__file__).with_name("gin_kernels.cu"),
                            "-o", library], capture_output=True, text=True, check=False)
    require(not built.returncode, built.stderr)
    return str(library)


@contextlib.contextmanager
def staged(scene):
    with scene.with_daemons(["staged"] * RANKS):
        yield


@contextlib.contextmanager
def dmabuf(scene):
    with on_fabric(scene, DMABUF, "ib"), on_verbs(scene, DMABUF):
        yield


def exact(scene, way, workload, disturbed=False):
    include = headers(scene)
    arguments = {}
    if workload == "kernels":
        arguments["library"] = built_kernels(include, scene.options.logs.resolve())
    with way(scene):
        kills = training.kills(scene.daemons) * KILLS_OF_EACH_DAEMON * disturbed
        with scene.job(f"one_sided.{workload}", THROUGH_THE_PLUGIN, laps=len(kills) or 1,
                       **arguments) as job:
            for number, kill in enumerate(kills):
                job.hear(0)
                time.sleep(0.03 * number)
                kill()
                job.tell(0)
            job.finish()
        counts = [[stats[f"one_sided_{kind}"] for kind in ("puts", "gets", "signals")]
                  for stats in scene.stats()]
    require(all(puts and signals for puts, _, signals in counts), f"the daemons count {counts}")
    return f"{job.nccl_version()}; puts, gets and signals: {counts}; {len(kills)} kills"


def reduce_scatter(scene, way):
    """On a window, it goes over GIN only if the job asks for that."""
    headers(scene)
    with way(scene):
        for variables in {"FERRY_ONE_SIDED": "0"}, {}, {"NCCL_SYM_GIN_KERNELS_ENABLE": "1"}:
            with scene.job("one_sided.reduce_scatter", THROUGH_THE_PLUGIN | variables,
                           size=MIB) as job:
                has_window = job.finish()[0]
            puts = sum(stats["one_sided_puts"] for stats in scene.stats())
            require(has_window or "FERRY_ONE_SIDED" in variables, "the window is NULL")
            require(bool(puts) == ("NCCL_SYM_GIN_KERNELS_ENABLE" in variables),
                    f"with {variables}, the daemons count {puts} puts")
    return f"{job.nccl_version()}; exact without a window, on one, and over GIN in {puts} puts"


CHECKS = {}
for each_way in staged, dmabuf:
    group = f"rma-{each_way.__name__}"
    for name, function in ("host", "host_calls"), ("kernels", "kernels"):
        CHECKS[f"{group}/{name}"] = functools.partial(exact, way=each_way, workload=function)
        CHECKS[f"{group}/{name}-kills"] = functools.partial(CHECKS[f"{group}/{name}"],
                                                            disturbed=True)
    CHECKS[f"{group}/reduce"] = functools.partial(reduce_scatter, way=each_way)
