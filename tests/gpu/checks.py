"""The checks. Each starts its own daemons, and returns what it saw or raises Failure or Skip."""

import contextlib
import functools
import importlib
import os
import random
import re
import subprocess
import time

from ranks import RANKS, Job, has_gpu_open
from rig import (MIB, NCCL_GPU_BUFFERS, NCCL_SOCKET, ROOT, Failure, gpu_query, running_daemons,
                 wait_until)

SIZES = (4, 1004, 64 * 1024, MIB + 4, 16 * MIB + 12, 256 * MIB)
AUTO, STAGED = ("auto", "auto"), ("staged", "staged")
KILLS_OF_EACH_DAEMON = 10
# One stretch of training for each kill, and an undisturbed one at each end.
STRETCHES = RANKS * KILLS_OF_EACH_DAEMON + 2
# A leak of even the smallest allocation, 2 MiB, soon passes this when it is repeated.
GPU_SLACK_MIB = 8
# NCCL hands user buffers to the network only with these.
USER_BUFFERS = {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}


class Skip(Exception):
    pass


def require(condition, otherwise):
    if not condition:
        raise Failure(otherwise)


class Scene:
    """The daemons and jobs of one check, which log under `directory`."""

    def __init__(self, options, directory):
        self.options, self.directory = options, directory
        self.daemons, self.modes, self.jobs = [], (), 0

    @contextlib.contextmanager
    def with_daemons(self, modes):
        settings = [[f"gpu.mode={mode}", *self.options.settings] for mode in modes]
        with running_daemons(self.options.build, settings, self.directory) as self.daemons:
            self.modes = modes
            yield

    def job_on(self, environments, workload, **arguments):
        self.jobs += 1
        return Job(self.directory / f"job{self.jobs}", environments, workload, **arguments)

    def job(self, workload, nccl=None, **arguments):
        """NCCL may always use GPU buffers, so the daemons' modes decide."""
        common = self.options.build.nccl_environment() | NCCL_GPU_BUFFERS | (nccl or {})
        return self.job_on([common | {"FERRY_RUNTIME_DIR": str(daemon.directory)}
                            for daemon in self.daemons], workload, **arguments)

    def run(self, workload, nccl=None, **arguments):
        """Returns the finished job, once its logs show that it took the path that was meant."""
        with self.job(workload, nccl, **arguments) as job:
            job.finish()
        self.require_path(job)
        return job

    def require_path(self, job):
        for number, (mode, stats) in enumerate(zip(self.modes, self.stats())):
            paths = re.findall(r"via NET/(\S+)", job.nccl_log(number))
            require(paths and all(path.lower().startswith("ferry/") for path in paths),
                    f"rank {number} did not connect through Ferry: {sorted(set(paths))}")
            staged = mode == "staged"
            require(all(("/GDRDMA" in path) == staged for path in paths),
                    f"with gpu.mode={mode}, rank {number} connected by {sorted(set(paths))}")
            require((stats["ways"]["gpu_staged"] > 0) == staged,
                    f"with gpu.mode={mode}, daemon {number} counts {stats['ways']}")

    def stats(self):
        return [daemon.ask("stats") for daemon in self.daemons]

    def require_traffic(self, least):
        moved = [stats["traffic"][key] for stats in self.stats()
                 for key in ("bytes_sent", "bytes_received")]
        require(min(moved) >= least, f"the daemons moved {moved} bytes, not {least} each way")
        return f"{min(moved) // MIB} MiB or more each way"

    def holdings(self):
        held = {f"{key} of daemon {number}": stats[key]
                for number, stats in enumerate(self.stats())
                for key in ("open_fds", "registrations", "gpu_imports")}
        return gpu_mib_used(), held

    def settled_holdings(self):
        # The daemons have a second to let go.
        time.sleep(1)
        return self.holdings()

    def require_holdings(self, baseline, when):
        def excess():
            (mib, held), (mib_before, held_before) = self.holdings(), baseline
            grown = [f"{key} went from {held_before[key]} to {held[key]}"
                     for key in held if held[key] > held_before[key]]
            if mib > mib_before + GPU_SLACK_MIB:
                grown.append(f"GPU memory in use went from {mib_before} to {mib} MiB")
            return grown

        if not wait_until(lambda: not excess(), 5):
            raise Failure(f"{when}, {'; '.join(excess())}")


def gpu_mib_used():
    return sum(int(used) for used in gpu_query("memory.used"))


def user_buffer_outcomes(job, number):
    """Returns how many registrations of user buffers the plugin took, and how many it refused."""
    log = job.nccl_log(number)
    return log.count("- NET register userbuff"), log.count("failed to NET register userbuff")


def require_user_buffers(job, may_refuse=False):
    for number in range(RANKS):
        taken, refused = user_buffer_outcomes(job, number)
        require(taken or (may_refuse and refused),
                f"rank {number} registered no user buffer, and {refused} were refused")
    return f"user buffers: {taken} registered, {refused} refused"


def exact(scene, modes, nccl=None, sizes=SIZES, **arguments):
    with scene.with_daemons(modes):
        job = scene.run("every_collective", nccl, sizes=sizes, **arguments)
        # Each way: all-reduce and send/recv move the size, and three more move half of it.
        seen = scene.require_traffic(3 * sum(sizes))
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


socket_losses = []


def losses_over_socket(scene):
    if not socket_losses:
        # DistributedDataParallel needs this, and it takes seconds that the forks can share.
        importlib.import_module("torch._dynamo")
        with scene.job_on([NCCL_SOCKET] * RANKS, "train", stretches=STRETCHES) as job:
            losses = job.finish()
        require("via NET/Socket" in job.nccl_log(0), "the reference did not use Socket")
        require(all(each[-1] < each[0] for each in losses), "the reference did not learn")
        socket_losses.extend(losses)
    return socket_losses


def kill_daemons_in_turn(scene, job):
    moments = random.Random(1)
    for daemon in scene.daemons * KILLS_OF_EACH_DAEMON:
        job.hear(0)
        time.sleep(moments.uniform(0, 0.015))
        daemon.require_running()
        daemon.kill()
        daemon.start()
        daemon.wait_until_ready()
        job.tell(0)


def same_losses(scene, modes, disturbed=False):
    reference = losses_over_socket(scene)
    kills = RANKS * KILLS_OF_EACH_DAEMON if disturbed else 0
    with scene.with_daemons(modes):
        with scene.job("train", stretches=STRETCHES, disturbances=kills) as job:
            if disturbed:
                kill_daemons_in_turn(scene, job)
            losses = job.finish()
        scene.require_path(job)
        scene.require_traffic(MIB)
    for number in range(RANKS):
        for step, (loss, expected) in enumerate(zip(losses[number], reference[number])):
            require(loss == expected, f"rank {number}, step {step}: loss {loss}, not {expected}")
    note = f"; each daemon killed {KILLS_OF_EACH_DAEMON} times" if disturbed else ""
    return (f"{len(losses[0])} steps, loss {losses[0][0]:.4f} to {losses[0][-1]:.4f}, "
            f"as over Socket{note}")


def staged_beside_host_buffers(scene):
    """Fails on a wrong sum. Speed depends on the machine, so a missed target is only reported."""
    command = [ROOT / "scripts/compare", "nccl", "--only=ferry,staged", "--sizes=8,64M",
               "--seconds=0.4", f"--build={scene.options.build.directory}",
               f"--json={scene.directory / 'samples.json'}",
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


# The part of a name before the slash is its group.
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
    "leaks/kill": killed_rank_leaks_nothing,
    "leaks/churn": churn_leaks_nothing,
    "training/host": functools.partial(same_losses, modes=AUTO),
    "training/staged": functools.partial(same_losses, modes=STAGED),
    "restart/host": functools.partial(same_losses, modes=AUTO, disturbed=True),
    "restart/staged": functools.partial(same_losses, modes=STAGED, disturbed=True),
}
