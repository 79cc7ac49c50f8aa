"""What a job suffers from the jobs and connections beside it. Each end is a process."""

import contextlib
import functools
import time

from programs import bench_metrics, ferry_bench, ferry_daemons
from rig import Failure, wait_until

WEIGHTS = {"light": 1, "heavy": 3}
CONNECTIONS = {"light": 16, "heavy": 2}
IDLE_CONNECTIONS = 4096
LIGHT_SHARE = "light job's share over its due"
# Past a bulk job's warm-up, in which checking every byte slows it.
SETTLING_SECONDS = 0.5


def small_job(options, daemons, *arguments):
    return bench_metrics(ferry_bench(options, daemons, "--tests=latency", "--sizes=8",
                                     f"--seconds={options.seconds or 0.5}", *arguments))


def bytes_sent(daemon):
    return {job["tag"]: job["traffic"]["bytes_sent"]
            for job in daemon.ask("jobs")["jobs"] if job["state"] == "running"}


@contextlib.contextmanager
def bulk_job(options, daemons, job_class, connections):
    """Yields the job's tag once it streams. It must still be streaming at the end."""
    tag = f"{job_class}-{time.monotonic_ns()}"
    with ferry_bench(options, daemons, "--tests=bandwidth", "--sizes=1M", "--seconds=600",
                     f"--connections={connections}",
                     environment={"FERRY_CLASS": job_class, "FERRY_TAG": tag}) as job:
        def streams():
            job.require_running()
            return bytes_sent(daemons[0]).get(tag)

        if not wait_until(streams, 30):
            raise Failure("the bulk job sent nothing")
        time.sleep(SETTLING_SECONDS)
        yield tag
        job.require_running()


def beside_bulk(options, daemons):
    with bulk_job(options, daemons, "bulk", 2):
        return small_job(options, daemons)


def shares(options):
    weights = ",".join(f"{name}:{weight}" for name, weight in WEIGHTS.items())
    with contextlib.ExitStack() as stack:
        daemons = stack.enter_context(ferry_daemons(options, 2, f"shares.classes={weights}"))
        tags = {name: stack.enter_context(bulk_job(options, daemons, name, CONNECTIONS[name]))
                for name in WEIGHTS}
        start, before = time.monotonic(), bytes_sent(daemons[0])
        time.sleep(options.seconds or 1)
        elapsed, after = time.monotonic() - start, bytes_sent(daemons[0])
    sent = {name: after[tag] - before[tag] for name, tag in tags.items()}
    if not any(sent.values()):
        raise Failure("both jobs stalled")
    due = WEIGHTS["light"] / sum(WEIGHTS.values())
    return {LIGHT_SHARE: sent["light"] / sum(sent.values()) / due,
            **{f"{name} job's GB/s": count / elapsed / 1e9 for name, count in sent.items()}}


def compare(options, results):
    with ferry_daemons(options, 2) as daemons:
        results.take_turns(options.rounds, {
            "neighbours/alone": functools.partial(small_job, options, daemons),
            "neighbours/beside bulk": functools.partial(beside_bulk, options, daemons),
            "neighbours/among idle": functools.partial(small_job, options, daemons,
                                                       f"--idle-connections={IDLE_CONNECTIONS}"),
            "neighbours/shares": functools.partial(shares, options),
        })
