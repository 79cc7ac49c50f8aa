"""How set-up time and a daemon's memory grow. One new daemon holds both ends of each connection."""

import functools
import time

from programs import ferry_bench, ferry_daemons

COUNTS = (1000, 10000)
SETUP = "us of set-up for each connection"
MEMORY = "KiB for each connection"


def hold(options, count):
    """Returns the report, and the daemon's largest resident size while it held the connections."""
    with ferry_daemons(options, 1) as [daemon]:
        with ferry_bench(options, [daemon], "--tests=idle", "--seconds=0.3",
                         f"--idle-connections={count}") as job:
            resident = 0
            while job.is_running():
                resident = max(resident, daemon.resident_bytes())
                time.sleep(0.05)
            return job.result(), resident


def growth(options, count):
    (_, without), (report, resident) = hold(options, 0), hold(options, count)
    seconds = report["idle_setup_seconds"]
    return {"s of set-up": seconds, SETUP: 1e6 * seconds / count,
            "MiB in the daemon": resident / 2**20, MEMORY: (resident - without) / 1024 / count}


def compare(options, results):
    results.take_turns(options.rounds, {
        f"connections/{count}": functools.partial(growth, options, count) for count in COUNTS})
