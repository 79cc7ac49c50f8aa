"""Runs the benchmark programs, for Ferry and for its rivals."""

import contextlib
import json
import os
import signal
import subprocess

from results import LATENCY, P99, at, size_name, throughput
from rig import Failure, running_daemons

# aws-ofi-nccl takes TCP, and lo, only when told to.
AWS_ON_LOOPBACK = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "OFI_NCCL_EXCLUDE_TCP_IF": "none"}
RUN_SECONDS_MAX = 300


class Program:
    """A running benchmark that prints JSON. Leaving the `with` kills it and its children."""

    def __init__(self, command, environment):
        self.process = subprocess.Popen(
            [str(word) for word in command], env=os.environ | environment, text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            process_group=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()

    def is_running(self):
        return self.process.poll() is None

    def require_running(self):
        if not self.is_running():
            self.result()
            raise Failure("a job in the background ended too soon")

    def result(self):
        try:
            output, errors = self.process.communicate(timeout=RUN_SECONDS_MAX)
        except subprocess.TimeoutExpired:
            raise Failure(f"no result in {RUN_SECONDS_MAX} s") from None
        if self.process.returncode:
            raise Failure("\n    ".join([f"status {self.process.returncode}",
                                         *errors.splitlines()[-8:]]))
        return json.loads(output)


def result_of(program):
    with program:
        return program.result()


def ferry_daemons(options, count, *settings):
    return running_daemons(options.build, [[*settings, *options.settings]] * count)


def watching(daemons):
    return [f"--watch={daemon.process.pid}" for daemon in daemons]


def sizes_option(sizes):
    return "--sizes=" + ",".join(size_name(size) for size in sizes)


def ferry_bench(options, daemons, *arguments, environment=None, wrapper=()):
    """On one daemon a thread drives both ends; on two, each end is a process."""
    second = [f"--second-runtime-dir={daemon.directory}" for daemon in daemons[1:]]
    return Program([*wrapper, options.build.ferry_bench, "--json", "--timeout=20",
                    f"--plugin={options.build.plugin}", *second, *watching(daemons), *arguments],
                   options.ferry_env | (environment or {})
                   | {"FERRY_RUNTIME_DIR": str(daemons[0].directory)})


def aws_bench(options, *arguments, wrapper=()):
    return Program([*wrapper, options.build.ferry_bench, "--json", "--timeout=20",
                    f"--plugin={options.aws}", *arguments], AWS_ON_LOOPBACK | options.aws_env)


def bench_metrics(program):
    report = result_of(program)
    metrics = {}
    for row in report.get("latency", []):
        metrics |= {at(LATENCY, row["size"]): row["median_us"], at(P99, row["size"]): row["p99_us"]}
    for row in report.get("bandwidth", []):
        metrics |= throughput(row, row["messages"])
    return metrics


@contextlib.contextmanager
def on_two_cores():
    """Confines whatever is started meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
