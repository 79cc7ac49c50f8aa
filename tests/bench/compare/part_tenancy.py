"""Whether caps and receivers' weights hold. Only one of the two daemons has each setting."""

import contextlib
import functools
import os
import time

from part_neighbours import bulk_job
from rig import running_daemons

CAP_BITS = 2e9
OF_CAP = "rate over the cap"
OF_WEIGHTS = "heavy over light, over 4"


def rates(options, settings_of_each, classes):
    """Starts a job in each of the classes, and returns the bits a second of each."""
    with contextlib.ExitStack() as stack:
        daemons = stack.enter_context(running_daemons(
            options.build, [[*settings, *options.settings] for settings in settings_of_each]))
        tags = [stack.enter_context(bulk_job(options, daemons, name, 2)) for name in classes]

        def received():
            jobs = {job["tag"]: job for job in daemons[1].ask("jobs")["jobs"]}
            return time.monotonic(), [jobs[tag]["traffic"]["bytes_received"] for tag in tags]

        start, before = received()
        time.sleep(options.seconds or 3)
        end, after = received()
    return [8 * (late - early) / (end - start) for early, late in zip(before, after)]


def capped(options, end):
    settings = [[], []]
    settings[end] = [f"shares.user_caps={os.getuid()}:{CAP_BITS / 1e6:.0f}Mbit"]
    return {OF_CAP: sum(rates(options, settings, ["", ""])) / CAP_BITS}


def weighted(options):
    heavy, light = rates(options, [[], ["shares.classes=heavy:4,light:1"]], ["heavy", "light"])
    return {OF_WEIGHTS: heavy / max(light, 1) / 4, "both jobs' Gb/s": (heavy + light) / 1e9}


def unweighted(options):
    return {"both jobs' Gb/s": sum(rates(options, [[], []], ["", ""])) / 1e9}


def compare(options, results):
    results.take_turns(options.rounds, {
        "tenancy/sender's cap": functools.partial(capped, options, 0),
        "tenancy/receiver's cap": functools.partial(capped, options, 1),
        "tenancy/receivers 4:1": functools.partial(weighted, options),
        "tenancy/no weights": functools.partial(unweighted, options),
    })
