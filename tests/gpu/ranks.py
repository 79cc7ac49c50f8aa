"""A job whose ranks, usually two, are processes that share one GPU and pass for nodes."""

import contextlib
import faulthandler
import importlib
import multiprocessing.resource_tracker
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

from rig import NCCL_ON_LOOPBACK, Failure, gpu_query

RANKS = 2
# The first step loads CUDA's libraries, perhaps from a cold disk.
START_SECONDS = 60
STEP_SECONDS = 20
# In a rank's environment, the NCCL to use in place of PyTorch's.
LIBRARY_VARIABLE = "FERRY_TEST_NCCL"


def why_jobs_cannot_run():
    """Imports PyTorch, once for all ranks. Returns None if all is well."""
    if not gpu_query("name"):
        return "there is no NVIDIA GPU"
    # Thread pools do not survive a fork.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        import torch.distributed
    except ImportError as error:
        return f"{sys.executable} cannot import PyTorch: {error}"
    if not (torch.distributed.is_available() and torch.distributed.is_nccl_available()):
        return "this PyTorch has no NCCL"
    return None


def has_gpu_open(pid):
    return any(os.path.realpath(fd).startswith("/dev/nvidia")
               for fd in Path(f"/proc/{pid}/fd").iterdir())


class Rank:
    """What a workload gets: its number, and pipes to the check and to the other of a pair."""

    def __init__(self, number, count, directory, peer, check):
        self.number, self.directory, self.peer, self.check = number, directory, peer, check
        self.count, self.other = count, 1 - number

    def step(self, what, seconds=STEP_SECONDS):
        """Logs what comes next. If that takes too long, the rank prints its stack and exits."""
        print(f"{time.monotonic():.3f} {what}", flush=True)
        faulthandler.dump_traceback_later(seconds, exit=True)


def run_rank(rank, environment, workload, arguments):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with open(rank.directory / f"rank{rank.number}.log", "a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    faulthandler.enable()
    os.environ.update(environment)
    rank.step(f"starting {workload}", START_SECONDS)
    # Only here, so that the checks can be listed and skipped without PyTorch.
    module, _, function = workload.rpartition(".")
    run = getattr(importlib.import_module(module or "workloads"), function)
    rank.check.send(run(rank, **arguments))


@contextlib.contextmanager
def spawning_through(entry, script):
    """multiprocessing takes only a file as the interpreter, so the command goes in a script."""
    script.write_text(f'#!/bin/sh\nexec {shlex.join([*entry, sys.executable])} "$@"\n')
    script.chmod(0o755)
    # This process outlives the job, so it must not be started through the script.
    multiprocessing.resource_tracker.ensure_running()
    multiprocessing.set_executable(str(script))
    try:
        yield
    finally:
        multiprocessing.set_executable(sys.executable)


class Job:
    """Runs a function of workloads.py, or MODULE.FUNCTION, on each rank. Leaving the `with` kills
    what is left.

    `entries` has what goes before each rank's command, to put it on an emulated node.
    """

    def __init__(self, directory, environments, workload, entries=None, **arguments):
        directory.mkdir(parents=True)
        self.directory = directory
        self.pipes, self.processes, self.killed = [], [], set()
        # A fork saves importing PyTorch again, but CUDA does not survive one.
        can_fork = not entries and not has_gpu_open("self")
        context = multiprocessing.get_context("fork" if can_fork else "spawn")
        count = len(environments)
        for number, peer in enumerate(context.Pipe() if count == RANKS else [None] * count):
            ours, theirs = context.Pipe()
            environment = NCCL_ON_LOOPBACK | environments[number] | {
                "NCCL_HOSTID": f"node{number}",
                "NCCL_DEBUG": "INFO",
                "NCCL_DEBUG_SUBSYS": "INIT,NET,REG,ENV",
                "NCCL_DEBUG_FILE": str(self.nccl_log_path(number)),
            }
            process = context.Process(
                target=run_rank, daemon=True,
                args=(Rank(number, count, directory, peer, theirs), environment, workload,
                      arguments))
            with (spawning_through(entries[number], directory / f"python{number}") if entries
                  else contextlib.nullcontext()):
                process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for number in range(len(self.processes)):
            self.kill(number)

    def nccl_log_path(self, number):
        return self.directory / f"nccl{number}.log"

    def nccl_log(self, number):
        return self.nccl_log_path(number).read_text(errors="replace")

    def nccl_version(self):
        found = re.search(r"NCCL version ([\d.]+)", self.nccl_log(0))
        return f"NCCL {found[1] if found else 'of an unknown version'}"

    def kill(self, number):
        self.killed.add(number)
        self.processes[number].kill()
        self.processes[number].join(STEP_SECONDS)

    def require_no_failure(self):
        for number, process in enumerate(self.processes):
            if process.exitcode and number not in self.killed:
                raise Failure(f"rank {number} ended with status {process.exitcode}")

    def hear(self, number):
        """Returns a rank's next message. Each rank bounds its own steps, so this ends."""
        while not self.pipes[number].poll(0.05):
            self.require_no_failure()
        try:
            return self.pipes[number].recv()
        except (EOFError, ConnectionError):
            self.processes[number].join(STEP_SECONDS)
            self.require_no_failure()
            raise Failure(f"rank {number} ended early") from None

    def tell(self, number, message=None):
        self.pipes[number].send(message)

    def finish(self):
        """Returns what each rank that was not killed returned."""
        results = [self.hear(number) for number in range(len(self.processes))
                   if number not in self.killed]
        for number, process in enumerate(self.processes):
            process.join(STEP_SECONDS)
            if process.is_alive():
                raise Failure(f"rank {number} did not exit")
        self.require_no_failure()
        return results
