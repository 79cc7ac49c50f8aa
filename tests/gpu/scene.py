"""What a check works with. Each returns what it saw, or raises Failure or Skip."""

import contextlib
import re
import time

from ranks import LIBRARY_VARIABLE, Job
from rig import MIB, NCCL_GPU_BUFFERS, Failure, gpu_query, running_daemons, wait_until

SIZES = (4, 1004, 64 * 1024, MIB + 4, 16 * MIB + 12, 256 * MIB)
BOTH_WAYS = ("send", "receive")
# A leak of even the smallest allocation, 2 MiB, soon passes this when it is repeated.
GPU_SLACK_MIB = 8


class Skip(Exception):
    pass


def require(condition, otherwise):
    if not condition:
        raise Failure(otherwise)


def least_traffic(sizes):
    """Each way, all-reduce and send/recv move the size, and three more collectives half of it."""
    return 3 * sum(sizes)


def require_transport(job, number, name, on_gpu):
    """`on_gpu` has the directions, of BOTH_WAYS, in which NCCL must have used GPU buffers."""
    paths = set(re.findall(r"\[(send|receive)\] via NET/(\S+)", job.nccl_log(number)))
    require(paths and all(path.lower().startswith(f"{name}/")
                          and ("/GDRDMA" in path) == (direction in on_gpu)
                          for direction, path in paths),
            f"rank {number} connected by {sorted(paths)}, not by {name} with GPU buffers for "
            f"{' and '.join(on_gpu) or 'nothing'}")


class Scene:
    """The daemons and jobs of one check, which log under `directory`."""

    def __init__(self, options, directory):
        self.options, self.directory = options, directory
        self.daemons, self.modes, self.jobs = [], (), 0
        # What puts each rank and its daemon on an emulated node, while there are any.
        self.entries = None

    @contextlib.contextmanager
    def with_daemons(self, modes, *settings):
        of_each = [[f"gpu.mode={mode}", *settings, *self.options.settings] for mode in modes]
        with running_daemons(self.options.build, of_each, self.directory,
                             self.entries) as self.daemons:
            self.modes = modes
            yield

    def job_on(self, environments, workload, **arguments):
        self.jobs += 1
        library = {LIBRARY_VARIABLE: str(self.options.nccl)} if self.options.nccl else {}
        return Job(self.directory / f"job{self.jobs}", [each | library for each in environments],
                   workload, self.entries, **arguments)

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
            staged = mode == "staged"
            require_transport(job, number, "ferry", BOTH_WAYS if staged else ())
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
