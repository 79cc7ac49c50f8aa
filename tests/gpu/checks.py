"""The checks over loopback TCP. Each starts its own daemons."""

import contextlib
import functools
import os
import re
import subprocess
import time

import training
from ranks import RANKS, has_gpu_open
from rig import MIB, ROOT, wait_until
from scene import GPU_SLACK_MIB, SIZES, Skip, gpu_mib_used, least_traffic, require

AUTO, STAGED = ("auto", "auto"), ("staged", "staged")
KILLS_OF_EACH_DAEMON = training.DISTURBANCES_MAX // RANKS
REBUILDS = 20
# NCCL hands user buffers to the network only with these.
USER_BUFFERS = {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}


def user_buffer_outcomes(job, number):
    """Returns how many registrations of user buffers the plugin took, and how many it refused."""
    log = job.nccl_log(number)
    return log.count("- NET register userbuff"), log.count("failed to NET register userbuff")


def require_user_buffers(job, may_refuse=False):
    if job.nccl_version() < "NCCL 2.24":
        raise Skip("before 2.24, NCCL does not log the user buffers that it registers")
    for number in range(RANKS):
        taken, refused = user_buffer_outcomes(job, number)
        require(taken or (may_refuse and refused),
                f"rank {number} registered no user buffer, and {refused} were refused")
    return f"user buffers: {taken} registered, {refused} refused"


def exact(scene, modes, nccl=None, sizes=SIZES, **arguments):
    with scene.with_daemons(modes):
        job = scene.run("every_collective", nccl, sizes=sizes, **arguments)
        seen = f"{job.nccl_version()}; {scene.require_traffic(least_traffic(sizes))}"
    if arguments.get("register") or arguments.get("replays"):
        seen += "; " + require_user_buffers(job, arguments.get("memory") == "expandable")
    return seen


def host_buffers_are_mapped(scene):
    if os.geteuid():
        raise Skip("mapping a job's memory takes root")
    with scene.with_daemons(AUTO):
        scene.run("one_all_reduce", size=16 * MIB)
        ways = [stats["ways"] for stats in scene.stats()]
    require(all(way["host_mapped"] and not way["host_shadow"] for way in ways), f"ways: {ways}")
    return f"{sum(way['host_mapped'] for way in ways)} mapped, none copied"


def auto_holds_no_gpu_memory(scene):
    before = gpu_mib_used()
    with scene.with_daemons(AUTO):
        with scene.job("one_all_reduce", size=16 * MIB, pause=True) as job:
            with all_paused(job):
                require(not any(has_gpu_open(daemon.process.pid) for daemon in scene.daemons),
                        "a daemon has the GPU open")
                require(not any(stats["gpu_imports"] for stats in scene.stats()),
                        "a daemon has imported GPU memory")
            job.finish()
        scene.require_path(job)
        require(wait_until(lambda: gpu_mib_used() <= before + GPU_SLACK_MIB, 5),
                f"GPU memory in use went from {before} to {gpu_mib_used()} MiB")
    return "host buffers; the daemons have not opened the GPU"


def dmabuf_is_checked(scene):
    with scene.with_daemons(STAGED):
        job = scene.run("one_all_reduce", size=16 * MIB)
        checked = [stats["dmabufs_checked"] for stats in scene.stats()]
    if "DMA-BUF is available" not in job.nccl_log(0):
        raise Skip("NCCL finds no dma-buf support in this GPU and driver")
    require(all(checked), f"the daemons checked {checked} dma-bufs")
    return f"{sum(checked)} dma-bufs checked"


def small_copies_are_exact_and_never_stuck(scene):
    with scene.with_daemons(STAGED):
        scene.run("odd_lengths", {"NCCL_PROTO": "Simple"}, sizes=(1, 2, 3, 1001, 4097, 32767))
        scene.run("free_during_a_collective")
    return "odd lengths; cudaFree beside a waiting kernel"


@contextlib.contextmanager
def all_paused(job):
    for number in range(RANKS):
        job.hear(number)
    yield
    for number in range(RANKS):
        job.tell(number)


def baseline_after_a_job(scene):
    """A daemon keeps its CUDA context once it has needed one."""
    scene.run("churn", USER_BUFFERS, rounds=1, pause_after=())
    return scene.settled_holdings()


def churn_leaks_nothing(scene):
    # CUDA and NCCL keep some memory after their first use.
    first = 2
    last = first + scene.options.rounds
    with scene.with_daemons(STAGED):
        without_job = baseline_after_a_job(scene)
        with scene.job("churn", USER_BUFFERS, rounds=last, pause_after=(first, last)) as job:
            with all_paused(job):
                with_job = scene.settled_holdings()
            with all_paused(job):
                scene.require_holdings(with_job, f"after {scene.options.rounds} rounds")
            job.finish()
        scene.require_path(job)
        scene.require_holdings(without_job, "after the job")
    return f"{scene.options.rounds} rounds; {require_user_buffers(job)}"


def killed_rank_leaks_nothing(scene):
    with scene.with_daemons(STAGED):
        baseline = baseline_after_a_job(scene)
        with scene.job("reduce_until_error", USER_BUFFERS) as job:
            for number in range(RANKS):
                job.hear(number)
            time.sleep(0.2)
            require(all(stats["gpu_imports"] for stats in scene.stats()), "nothing was imported")
            job.kill(1)
            [error] = job.finish()
        scene.require_holdings(baseline, "after the kill")
    return f"the other rank got '{error.splitlines()[0]}'"


def rebuilding_is_exact(scene):
    with scene.with_daemons(STAGED):
        with scene.job("abort_and_rebuild", USER_BUFFERS, rounds=REBUILDS) as job:
            reused = min(job.finish())
        scene.require_path(job)
    require(reused, "no buffer got an earlier one's address, so this shows nothing")
    # Before 2.24, NCCL registers a user's buffer with the network but does not reduce in it.
    is_old = re.match(r"NCCL 2\.(1\d|2[0-3])\.", job.nccl_version())
    return (f"{job.nccl_version()}; {REBUILDS} rounds, of which {reused} reused an address"
            + ("" if is_old else f"; {require_user_buffers(job)}"))


def one_end_registered(scene):
    with scene.with_daemons(STAGED):
        with scene.job("exchange_with_one_end_registered", sizes=(*SIZES[:-1], 8 * MIB)) as job:
            if not all(job.finish()):
                raise Skip("from 2.24, NCCL needs both ends registered or neither; see --nccl")
        scene.require_path(job)
        truncated = sum(stats["truncated_sends"] for stats in scene.stats())
    require(truncated, "no send was truncated, so this shows nothing")
    return f"{job.nccl_version()}; {truncated} sends truncated"


def same_losses(scene, modes, disturbed=False):
    reference = training.losses_over_socket(scene)
    with scene.with_daemons(modes):
        kills = training.kills(scene.daemons * KILLS_OF_EACH_DAEMON) if disturbed else []
        job, seen = training.train(scene, reference, kills)
        scene.require_path(job)
        scene.require_traffic(MIB)
    return seen + (f"; each daemon killed {KILLS_OF_EACH_DAEMON} times" if disturbed else "")


def staged_beside_host_buffers(scene):
    """Fails on a wrong sum. Speed depends on the machine, so a missed target is only reported."""
    command = [ROOT / "scripts/compare", "nccl", "--only=ferry,staged", "--sizes=8,64M",
               "--seconds=0.4", f"--build={scene.options.build.directory}",
               f"--json={scene.directory / 'samples.json'}",
               *([f"--nccl={scene.options.nccl}"] if scene.options.nccl else []),
               *(f"-o{setting}" for setting in scene.options.settings)]
    with open(scene.directory / "compare.log", "w") as log:
        benchmark = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
    with benchmark:
        try:
            report = benchmark.stdout.read()
        except BaseException:
            # Unlike SIGKILL, this lets it stop its daemons.
            benchmark.terminate()
            raise
    require(not benchmark.returncode, f"the benchmark ended with status {benchmark.returncode}")
    targets = report.rstrip().split("\n\n")[-1]
    return "the sums are exact; the speeds do not decide this check\n" + targets


def host(**arguments):
    return functools.partial(exact, modes=AUTO, **arguments)


def staged(**arguments):
    return functools.partial(exact, modes=STAGED, **arguments)


CHECKS = {
    "host/default": host(),
    "host/simple": host(nccl={"NCCL_PROTO": "Simple"}),
    "host/ll": host(nccl={"NCCL_PROTO": "LL"}),
    "host/mapped": host_buffers_are_mapped,
    "host/no-gpu-memory": auto_holds_no_gpu_memory,
    "staged/cumem-on": staged(nccl={"NCCL_CUMEM_ENABLE": "1"}),
    "staged/cumem-off": staged(nccl={"NCCL_CUMEM_ENABLE": "0"}),
    "staged/ll": staged(nccl={"NCCL_PROTO": "LL"}, sizes=SIZES[:-1]),
    "staged/flush": staged(nccl={"NCCL_NET_FORCE_FLUSH": "1", "NCCL_PROTO": "Simple"}),
    "staged/one-end": functools.partial(exact, modes=("staged", "off")),
    "staged/small": small_copies_are_exact_and_never_stuck,
    "staged/dmabuf": dmabuf_is_checked,
    "staged/speed": staged_beside_host_buffers,
    "buffers/registered": staged(nccl=USER_BUFFERS, register=True),
    "buffers/nccl-alloc": staged(nccl=USER_BUFFERS, register=True, memory="nccl"),
    "buffers/expandable": staged(nccl=USER_BUFFERS, register=True, memory="expandable"),
    "buffers/graphs": staged(replays=2),
    "buffers/one-end": one_end_registered,
    "buffers/rebuild": rebuilding_is_exact,
    "leaks/kill": killed_rank_leaks_nothing,
    "leaks/churn": churn_leaks_nothing,
    "training/host": functools.partial(same_losses, modes=AUTO),
    "training/staged": functools.partial(same_losses, modes=STAGED),
    "restart/host": functools.partial(same_losses, modes=AUTO, disturbed=True),
    "restart/staged": functools.partial(same_losses, modes=STAGED, disturbed=True),
}
