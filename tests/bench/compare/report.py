"""Prints the medians, and how they stand against the targets."""

import math
from typing import NamedTuple, Optional

import part_efa
import part_puts
from part_connections import MEMORY, SETUP
from part_emulated import COUNTS, CPU, FERRY, HOLLOW, PAUSED, RIVAL
from part_line_rate import BUSY, CORES, SERIES
from part_neighbours import LIGHT_SHARE
from part_plugin import IDLE, REGISTRATION, SYSTEM_CALLS
from part_tenancy import OF_CAP, OF_WEIGHTS
from results import BANDWIDTH, COST, LATENCY, P99, at
from rig import MIB

# Stands for whichever Socket is fastest on the metric, tuned or not.
BEST_SOCKET = "nccl/socket*"
# And for whichever Socket, or aws-ofi-nccl, takes the least time.
QUICKEST_RIVAL = "nccl/*"


class Target(NamedTuple):
    metric: str
    series: str
    # With this, the bounds are on the ratio of the two.
    beside: Optional[str] = None
    least: float = -math.inf
    most: float = math.inf
    # With fewer, busy threads share cores, and the bounds do not apply.
    cores: int = 2


SMALL, MEDIUM, LARGE = at(LATENCY, 8), at(BANDWIDTH, MIB), at(BANDWIDTH, 64 * MIB)
TARGETS = (
    Target(LARGE, "nccl/ferry", "nccl/socket", least=3),
    Target(LARGE, "nccl/ferry", "nccl/aws", least=3),
    Target(LARGE, "nccl/ferry", BEST_SOCKET, least=1.4),
    Target(at(COST, 64 * MIB), "nccl/ferry", BEST_SOCKET, most=1),
    Target(MEDIUM, "nccl/ferry", BEST_SOCKET, least=1.1),
    Target(SMALL, "nccl/ferry", "nccl/socket", most=1),
    Target(at(LATENCY, 16 * 1024), "nccl/ferry", QUICKEST_RIVAL, most=1),
    Target(SMALL, FERRY, RIVAL, most=1.05),
    Target(SMALL + PAUSED, FERRY, RIVAL, most=1),
    *(Target(f"{quantity} at {case}", FERRY, RIVAL, most=most)
      for quantity, most in ((LATENCY, 1), ("receives", 1.5), ("completions", 1.5))
      for case in ("16K", "1M" + HOLLOW, "64M" + HOLLOW)),
    Target(SMALL, part_efa.FERRY, part_efa.RIVAL, most=1.1),
    *(Target(f"{quantity} at {case}", part_efa.FERRY, part_efa.RIVAL, most=most)
      for quantity, most in ((LATENCY, 1), ("requests", 1.5))
      for case in ("16K", "1M" + HOLLOW, "64M" + HOLLOW)),
    Target(SMALL, part_puts.PUTS, part_puts.SENDS, most=1.2),
    Target(MEDIUM, part_puts.PUTS, part_puts.SENDS, least=0.95),
    Target(part_puts.RATE, part_puts.PUTS, least=2),
    Target(SMALL, "nccl/ferry", "nccl/unwatched", most=1.01),
    Target(at(LATENCY, 64 * MIB), "nccl/ferry", "nccl/unwatched", most=1.01),
    Target(BUSY, SERIES, least=95, cores=CORES),
    Target(SMALL, "nccl/staged", "nccl/ferry", most=3),
    Target(LARGE, "nccl/staged", "nccl/ferry", least=0.8),
    Target(SMALL, "thread/ferry", "thread/aws", most=0.9),
    Target(MEDIUM, "thread/ferry", "thread/aws", least=1.1),
    Target(SMALL, "processes/ferry", "processes/aws", most=1.15, cores=4),
    Target(MEDIUM, "processes/ferry", "processes/aws", least=0.95, cores=4),
    Target(MEDIUM, "two-cores/processes", "two-cores/thread", least=0.5),
    Target(REGISTRATION, "registration/ferry", most=100),
    Target(IDLE, "idle/ferry", most=1),
    # None, but for what the benchmark's watchdog makes.
    Target(SYSTEM_CALLS, "calls/ferry", most=0.01),
    Target(at(P99, 8), "neighbours/beside bulk", "neighbours/alone", most=3, cores=12),
    Target(SMALL, "neighbours/among idle", "neighbours/alone", most=1.1),
    Target(LIGHT_SHARE, "neighbours/shares", least=0.9, most=1.1),
    Target(OF_CAP, "tenancy/sender's cap", least=0.95, most=1.05),
    Target(OF_CAP, "tenancy/receiver's cap", least=0.95, most=1.05),
    Target(OF_WEIGHTS, "tenancy/receivers 4:1", least=0.9, most=1.1),
    Target(MEMORY, "connections/10000", most=64),
    # These are near 1 where growth is linear.
    Target(MEMORY, "connections/10000", "connections/1000"),
    Target(SETUP, "connections/10000", "connections/1000"),
)


def number(value):
    return "-" if value is None else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def print_table(rows):
    widths = [max(len(cell) for cell in column) for column in zip(*rows)]
    print()
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def print_medians(results):
    groups = {}
    for series in results.samples:
        if series.split("/")[0] not in ("emulated", "efa", "puts", "line-rate"):
            groups.setdefault(series.split("/")[0], []).append(series)
    if groups:
        print("Medians, over loopback TCP. CPU time includes the daemons.")
    for group, members in groups.items():
        metrics = dict.fromkeys(metric for series in members for metric in results.samples[series])
        # Bandwidth and its cost say nothing at a size that only tests latency.
        shown = [metric for metric in metrics if metric not in (at(BANDWIDTH, 8), at(COST, 8))]
        print_table([[group, *(series.split("/")[1] for series in members)],
                     *([metric, *(number(results.median(series, metric)) for series in members)]
                       for metric in shown)])


def print_emulated(results, own, rival, rivals_name):
    measured = results.samples.get(own, {}) | results.samples.get(rival, {})
    prefix = f"{LATENCY} at "
    rows = []
    for case in (metric.removeprefix(prefix) for metric in measured if metric.startswith(prefix)):
        pairs = [[results.median(series, f"{quantity} at {case}") for series in (own, rival)]
                 for quantity in (LATENCY, CPU, *COUNTS)]
        ours, theirs = pairs[0]
        times, *others = (" / ".join(map(number, pair)) for pair in pairs)
        rows.append([case, times, f"{ours / theirs:.2f}x" if ours and theirs else "-", *others])
    if rows:
        print(f"\nMedians for one all-reduce on the EMULATED NIC: Ferry / {rivals_name}.\n"
              "CPU time includes the daemons, but not the NICs. Counts are of both ranks.")
        print_table([["all-reduce", LATENCY, "ratio", CPU, *COUNTS], *rows])


def figure(results, series, metric):
    text = f"{series} {number(results.median(series, metric))}"
    if metric.startswith(BANDWIDTH):
        text += f" ({number(results.median(series, metric.replace(BANDWIDTH, COST)))} {COST})"
    return text


def rival_for(results, target):
    if target.beside == BEST_SOCKET:
        speed = target.metric.replace(COST, BANDWIDTH)
        if results.fastest("nccl/socket ", speed):
            return results.fastest("nccl/socket", speed)
    if target.beside == QUICKEST_RIVAL:
        rivals = [series for series, metrics in results.samples.items()
                  if series.startswith(("nccl/socket", "nccl/aws")) and target.metric in metrics]
        return min(rivals, key=lambda series: results.median(series, target.metric),
                   default=target.beside)
    return target.beside


def judge(results, target):
    """Returns a row of the table, or None if it was not measured."""
    metric, beside = target.metric, rival_for(results, target)
    value = results.median(target.series, metric)
    divisor = results.median(beside, metric) if beside else 1
    if value is None or not divisor:
        return None

    value /= divisor
    unit = "x" if beside else ""
    limits = {">=": target.least, "<=": target.most}
    bounds = [f"{sign} {limit:g}{unit}" for sign, limit in limits.items() if math.isfinite(limit)]
    verdict = "" if not bounds else "met" if target.least <= value <= target.most else "MISSED"
    if results.about["cores"] < target.cores:
        verdict = f"needs {target.cores} cores"
    return [metric, figure(results, target.series, metric),
            figure(results, beside, metric) if beside else "", number(value) + unit,
            ", ".join(bounds), verdict]


def print_report(results):
    print("; ".join(f"{key}: {value}" for key, value in results.about.items() if value))
    print_medians(results)
    rows = [row for target in TARGETS if (row := judge(results, target))]
    if rows:
        print_table([["metric", "of", "beside", "result", "target", ""], *rows])
    print_emulated(results, FERRY, RIVAL, "NCCL's IB transport")
    print_emulated(results, part_efa.FERRY, part_efa.RIVAL, "aws-ofi-nccl")
    for failure in results.failures:
        print(f"FAILED {failure.splitlines()[0]}")
