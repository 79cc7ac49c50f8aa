"""The plugins under ferry-bench, with no NCCL and no GPU."""

import contextlib
import functools
import shutil
import tempfile
from pathlib import Path

from programs import (aws_bench, bench_metrics, ferry_bench, ferry_daemons, on_two_cores,
                      result_of, sizes_option)
from rig import MIB

SIZES = (8, 4096, 64 * 1024, MIB, 4 * MIB)
REGISTRATION = "ns to register and release"
IDLE = "% of a core, each idle daemon"
SYSTEM_CALLS = "system calls per message"


def speed(options, start):
    return bench_metrics(start(sizes_option(options.sizes or SIZES),
                               f"--seconds={options.seconds or 0.2}"))


def registration(start):
    report = result_of(start("--tests=registration", "--seconds=0.1"))
    return {REGISTRATION: report["registration"]["mean_ns"]}


def idle_cost(options, daemons):
    # The messages first make sure that the fabric has connected.
    idle = result_of(ferry_bench(options, daemons, "--tests=latency,idle", "--sizes=8",
                                 "--seconds=1", "--idle-connections=64"))["idle"]
    return {IDLE: 100 * idle["watched_cpu_seconds"] / idle["seconds"] / len(daemons)}


def traced_calls(start, seconds):
    """Returns the system calls and messages of a run. Yielding is the benchmark's own doing."""
    with tempfile.TemporaryDirectory(prefix="ferry-") as directory:
        counts = Path(directory) / "counts"
        strace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=!sched_yield",
                  "--summary-only", "--summary-columns=calls", f"--output={counts}"]
        report = result_of(start("--tests=bandwidth", "--sizes=64K", f"--seconds={seconds}",
                                 wrapper=strace))
        calls = int(counts.read_text().splitlines()[-1].split()[0])
    return calls, report["bandwidth"][0]["messages"]


def system_calls(start):
    # The two runs have the same set-up and, at 0.4 s or more, equally long warm-ups.
    (calls, messages), (more_calls, more_messages) = (traced_calls(start, s) for s in (0.4, 1.2))
    return {SYSTEM_CALLS: max(0, more_calls - calls) / max(1, more_messages - messages)}


def ferry_on_two_cores(options, daemon_count):
    with on_two_cores(), ferry_daemons(options, daemon_count) as daemons:
        return speed(options, functools.partial(ferry_bench, options, daemons))


def compare(options, results):
    with contextlib.ExitStack() as stack:
        one_thread, two_processes = {}, {}
        if options.wants("ferry"):
            daemons = stack.enter_context(ferry_daemons(options, 2))
            one_thread["ferry"] = functools.partial(ferry_bench, options, daemons[:1])
            two_processes["ferry"] = functools.partial(ferry_bench, options, daemons)
        if options.wants("aws"):
            one_thread["aws"] = functools.partial(aws_bench, options)
            two_processes["aws"] = functools.partial(aws_bench, options, "--fork")

        runs = {f"{layout}/{name}": functools.partial(speed, options, start)
                for layout, starts in (("thread", one_thread), ("processes", two_processes))
                for name, start in starts.items()}
        # Those who name sizes want only the speeds, and quickly.
        if not options.sizes:
            for name, start in one_thread.items():
                runs[f"registration/{name}"] = functools.partial(registration, start)
                if shutil.which("strace"):
                    runs[f"calls/{name}"] = functools.partial(system_calls, start)
            if options.wants("ferry"):
                runs["two-cores/thread"] = functools.partial(ferry_on_two_cores, options, 1)
                runs["two-cores/processes"] = functools.partial(ferry_on_two_cores, options, 2)
                runs["idle/ferry"] = functools.partial(idle_cost, options, daemons)
        results.take_turns(options.rounds, runs)
