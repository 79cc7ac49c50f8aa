"""Real NCCL's all-reduce on one GPU, over each transport."""

import contextlib
import functools
import importlib.util
import shutil
import tempfile
from pathlib import Path

from programs import AWS_ON_LOOPBACK, Program, ferry_daemons, result_of, sizes_option, watching
from results import BANDWIDTH, LATENCY, at, throughput
from rig import MIB, NCCL_GPU_BUFFERS, NCCL_ON_LOOPBACK, NCCL_SOCKET, Failure

SIZES = (8, 16 * 1024, 128 * 1024, MIB, 8 * MIB, 64 * MIB)
TUNED_SIZES = (MIB, 64 * MIB)
# Threads for each connection, sockets for each thread, channels, and MiB of buffer for each.
TUNINGS = ("1,1,2,4", "2,1,2,4", "2,2,2,4", "4,1,2,4", "4,1,1,4", "1,1,4,4", "2,1,4,4", "1,1,8,4",
           "2,1,2,16", "1,1,4,16")
# Without as much of the watch for `ferryctl why` as can be turned off.
UNWATCHED = ("waits.stall=off", "waits.window=1h", "history.size=off")
NO_PROFILER = {"NCCL_PROFILER_PLUGIN": "none"}


def tuning_environment(tuning):
    threads, sockets, channels, mib = tuning.split(",")
    return {"NCCL_SOCKET_NTHREADS": threads, "NCCL_NSOCKS_PERTHREAD": sockets,
            "NCCL_MIN_NCHANNELS": channels, "NCCL_MAX_NCHANNELS": channels,
            "NCCL_BUFFSIZE": str(int(mib) * MIB)}


def find_nccl():
    """Prefers the copy that PyTorch's wheels bring."""
    wheels = importlib.util.find_spec("nvidia")
    tops = wheels.submodule_search_locations if wheels else []
    folders = [Path(top) / "nccl/lib" for top in tops]
    folders += [Path("/usr/local/cuda/lib64"), *Path("/usr/lib").glob("*-linux-gnu")]
    for folder in folders:
        if (folder / "libnccl.so.2").exists():
            return folder / "libnccl.so.2"
    raise Failure("cannot find libnccl.so.2; name it with --nccl")


def require_carried(daemons):
    if not all(daemon.ask("stats")["traffic"]["bytes_sent"] for daemon in daemons):
        raise Failure("a daemon carried nothing, so the ranks did not each use their own")


class Timer:
    """Runs allreduce-timer, and keeps each rank's copies of libraries under `directory`."""

    def __init__(self, options, results, directory):
        self.options, self.results, self.directory = options, results, directory
        self.nccl = options.nccl or find_nccl()

    def copy_for(self, rank, library):
        copy = self.directory / f"rank{rank}-{library.name}"
        return copy if copy.exists() else shutil.copy(library, copy)

    def report(self, environment, plugin=None, daemons=(), sizes=None, *, variables=(),
               arguments=(), entry=()):
        """`variables` has an assignment for each rank."""
        command = [*entry, self.options.build.allreduce_timer, *watching(daemons), *arguments,
                   sizes_option(sizes or self.options.sizes or SIZES),
                   f"--seconds={self.options.seconds or 0.1}"]
        for rank in range(2):
            command += ["--rank", self.copy_for(rank, self.nccl)]
            if plugin:
                command += ["--env", f"NCCL_NET_PLUGIN={self.copy_for(rank, plugin)}"]
            if daemons:
                command += ["--env", f"FERRY_RUNTIME_DIR={daemons[rank].directory}"]
            if variables:
                command += ["--env", variables[rank]]
        environment = {"NCCL_DEBUG": "WARN"} | NCCL_ON_LOOPBACK | environment
        report = result_of(Program(command, environment))
        self.results.about |= {"gpu": report["gpu"], "nccl": report["nccl_version"]}
        return report

    def run(self, environment, plugin=None, daemons=(), sizes=None):
        metrics = {}
        for row in self.report(environment, plugin, daemons, sizes)["all_reduce"]:
            metrics |= {at(LATENCY, row["size"]): row["median_us"]}
            metrics |= throughput(row, row["operations"])
        return metrics

    def ferry(self, daemons, staged, variables=None):
        environment = {"NCCL_NET": "ferry"} | (NCCL_GPU_BUFFERS if staged else variables or {})
        metrics = self.run(environment | self.options.ferry_env, self.options.build.plugin, daemons)
        require_carried(daemons)
        if staged and not all(daemon.ask("stats")["ways"]["gpu_staged"] for daemon in daemons):
            raise Failure("NCCL did not use GPU buffers")
        return metrics

    def aws(self):
        return self.run({"NCCL_NET": "Libfabric"} | AWS_ON_LOOPBACK | self.options.aws_env,
                        self.options.aws)

    def socket(self, tuning=None, sizes=None):
        return self.run(NCCL_SOCKET | (tuning_environment(tuning) if tuning else {}), sizes=sizes)


def best_tunings(timer, results):
    """Tries each tuning once, and returns the best for each size that has a target."""
    results.take_turns(1, {f"search/{tuning}": functools.partial(timer.socket, tuning, TUNED_SIZES)
                           for tuning in TUNINGS})
    best = {results.fastest("search/", at(BANDWIDTH, size)) for size in TUNED_SIZES}
    return sorted(series.removeprefix("search/") for series in best if series)


def compare(options, results):
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ferry-")))
        timer = Timer(options, results, directory)
        runs = {}
        if options.wants("ferry"):
            daemons = stack.enter_context(ferry_daemons(options, 2))
            runs["nccl/ferry"] = functools.partial(timer.ferry, daemons, staged=False)
        if options.wants("staged"):
            daemons = stack.enter_context(ferry_daemons(options, 2, "gpu.mode=staged"))
            runs["nccl/staged"] = functools.partial(timer.ferry, daemons, staged=True)
        if options.wants("unwatched"):
            daemons = stack.enter_context(ferry_daemons(options, 2, *UNWATCHED))
            runs["nccl/unwatched"] = functools.partial(timer.ferry, daemons, False, NO_PROFILER)
        if options.wants("socket"):
            runs["nccl/socket"] = timer.socket
        if options.wants("tuned"):
            for tuning in options.tunings or best_tunings(timer, results):
                runs[f"nccl/socket {tuning}"] = functools.partial(timer.socket, tuning)
        if options.wants("aws"):
            runs["nccl/aws"] = timer.aws
        results.take_turns(options.rounds, runs)
