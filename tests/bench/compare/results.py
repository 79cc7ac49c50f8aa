"""A comparison's samples, as they are saved: samples[series][metric] has one for each round."""

import json
import os
import platform
import re
import statistics
import sys
from pathlib import Path

from rig import Failure

UNITS = {"G": 1 << 30, "M": 1 << 20, "K": 1 << 10, "": 1}
LATENCY, P99, BANDWIDTH, COST = "us", "p99 us", "GB/s", "CPU s/GB"


def size_name(size):
    unit = next(unit for unit, factor in UNITS.items() if size % factor == 0)
    return f"{size // UNITS[unit]}{unit}"


def size_from(name):
    match = re.fullmatch(r"([1-9][0-9]*)([KMG]?)", name.upper())
    if not match:
        raise ValueError(name)
    return int(match[1]) * UNITS[match[2]]


def at(quantity, size):
    return f"{quantity} at {size_name(size)}"


def throughput(row, count):
    """The metrics of a benchmark's row that moved `count` buffers. The cost includes daemons."""
    cpu_seconds = row["cpu_seconds"] + row["watched_cpu_seconds"]
    return {at(BANDWIDTH, row["size"]): row["gb_per_second"],
            at(COST, row["size"]): cpu_seconds / (count * row["size"] / 1e9)}


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {"cpu": model[1] if model else platform.machine(),
            "cores": len(os.sched_getaffinity(0)), "kernel": platform.release()}


class Results:
    def __init__(self, path=None):
        self.path = path
        self.about, self.samples, self.failures = {}, {}, []

    def load(self, path):
        saved = json.loads(path.read_text())
        self.about |= saved["about"]
        self.samples |= saved["samples"]
        self.failures += saved["failures"]

    def save(self):
        if self.path:
            saved = {"about": self.about, "samples": self.samples, "failures": self.failures}
            self.path.write_text(json.dumps(saved, indent=1) + "\n")

    def fail(self, what, failure):
        print(f"FAILED {what}: {failure}", file=sys.stderr)
        self.failures.append(f"{what}: {failure}")

    def take_turns(self, rounds, runs):
        """Calls each of `runs`, a function for each series, once a round, in a rotating order.

        Each returns metrics. One that fails is noted and not called again.
        """
        order = list(runs)
        for number in range(rounds):
            for series in list(order):
                print(f"round {number + 1} of {rounds}: {series}", file=sys.stderr)
                try:
                    for metric, value in runs[series]().items():
                        self.samples.setdefault(series, {}).setdefault(metric, []).append(value)
                except Failure as failure:
                    self.fail(series, failure)
                    order.remove(series)
                self.save()
            order = order[1:] + order[:1]

    def median(self, series, metric):
        samples = self.samples.get(series, {}).get(metric)
        return statistics.median(samples) if samples else None

    def fastest(self, prefix, metric):
        """Of the series whose names begin so, the one with the highest median; None if none."""
        measured = [series for series, metrics in self.samples.items()
                    if series.startswith(prefix) and metric in metrics]
        return max(measured, key=lambda series: self.median(series, metric), default=None)

    def sizes(self, series):
        prefix = f"{BANDWIDTH} at "
        return sorted(size_from(metric.removeprefix(prefix))
                      for metric in self.samples.get(series, {}) if metric.startswith(prefix))
