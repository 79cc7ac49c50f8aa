"""Measures Ferry beside its rivals, in interleaved rounds.

parts:
  plugin       ferry-bench beside aws-ofi-nccl; registration, idle CPU and system calls
  nccl         NCCL's all-reduce on one GPU, beside NCCL's Socket and aws-ofi-nccl
  emulated     the same beside NCCL's IB transport, on the emulated NIC; at sizes of its own
  efa          the same beside aws-ofi-nccl, on an emulated EFA
  windows      NCCL's reduce-scatter on windows, with and without the one-sided tables
  puts         puts with a signal beside sends, on the emulated NIC
  line-rate    how busy one worker keeps a hollow emulated NIC of 800 Gbit/s
  neighbours   a job beside a bulk stream or idle connections; fair shares
  tenancy      bandwidth caps at either end, and weights at the receiver
  connections  set-up time and the daemon's memory at 1,000 and 10,000 connections

The others use loopback TCP. Exits with 1 if a run failed. A missed target is only reported.
"""

import argparse
import re
import sys
from pathlib import Path

import emulator
import part_connections
import part_efa
import part_emulated
import part_line_rate
import part_nccl
import part_neighbours
import part_plugin
import part_puts
import part_tenancy
import part_windows
import plot
import rig
from report import print_report
from results import Results, describe_machine, size_from
from rig import existing_file

PARTS = {"plugin": part_plugin, "nccl": part_nccl, "emulated": part_emulated, "efa": part_efa,
         "windows": part_windows, "puts": part_puts, "line-rate": part_line_rate,
         "neighbours": part_neighbours, "tenancy": part_tenancy, "connections": part_connections}
CONTENDERS = ("ferry", "staged", "unwatched", "socket", "tuned", "aws", "ib")


class Options(argparse.Namespace):
    def wants(self, contender):
        return contender in self.only and (contender != "aws" or self.aws is not None)


def sizes(text):
    return [size_from(name) for name in text.split(",")]


def contenders(text):
    if not set(text.split(",")) <= set(CONTENDERS):
        raise ValueError(text)
    return text.split(",")


def tuning(text):
    if not re.fullmatch(r"\d+(,\d+){3}", text):
        raise ValueError(text)
    return text


def assignment(text):
    name, value = text.split("=", 1)
    return name, value


def make_parser():
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="the parts to run (all)")
    rig.add_build_option(parser)
    add("--aws", type=existing_file, metavar="PLUGIN", help="aws-ofi-nccl's libnccl-net-ofi.so")
    add("--nccl", type=existing_file, metavar="LIBRARY", help="libnccl.so.2 (PyTorch's or CUDA's)")
    add("--rounds", type=int, default=5, metavar="N", help="runs of each contender (5)")
    add("--seconds", type=float, metavar="S", help="the timed length of each measurement")
    add("--sizes", type=sizes, metavar="LIST", help="only speeds at these sizes, as in 8,1M,64M")
    add("--only", type=contenders, default=CONTENDERS, metavar="LIST",
        help=f"contenders in plugin, nccl, emulated and efa, from {','.join(CONTENDERS)}")
    add("--tuning", type=tuning, action="append", dest="tunings",
        metavar="THREADS,SOCKETS,CHANNELS,MIB", help="tune Socket so, instead of searching")
    rig.add_settings_option(parser)
    for name, whose in (("--ferry-env", "Ferry's"), ("--aws-env", "aws-ofi-nccl's")):
        add(name, type=assignment, action="append", default=[], metavar="NAME=VALUE",
            help=f"a variable for {whose} jobs alone")
    add("--json", type=Path, metavar="FILE", help="save every sample here, as it is taken")
    add("--plot", type=Path, metavar="FILE.svg", help="draw bandwidth by size (needs matplotlib)")
    add("--from", type=existing_file, action="append", dest="saved", metavar="FILE",
        help="run nothing, and report these saved results")
    return parser


def parse_options():
    parser = make_parser()
    options = parser.parse_intermixed_args(namespace=Options())
    options.ferry_env, options.aws_env = dict(options.ferry_env), dict(options.aws_env)
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if options.rounds < 1 or (options.seconds is not None and options.seconds <= 0):
        parser.error("--rounds and --seconds must be above 0")
    if options.saved and options.parts:
        parser.error("--from runs no parts")
    return options


def why_skipped(part):
    if part in ("nccl", "emulated", "efa", "windows") and not rig.gpu_query("name"):
        return "there is no NVIDIA GPU"
    is_emulated = part in ("emulated", "efa", "puts", "line-rate")
    return emulator.why_it_cannot_run() if is_emulated else None


def measure(options, results):
    build = options.build
    missing = build.missing(build.ferry_bench, build.allreduce_timer, build.emulated_nic)
    if missing:
        sys.exit(f"build these first: {', '.join(missing)}")
    if not options.aws:
        print("aws-ofi-nccl is left out: name its plugin with --aws", file=sys.stderr)
    results.about = describe_machine() | {
        "rounds": options.rounds, "settings": options.settings, "ferry_env": options.ferry_env}
    for name in options.parts or PARTS:
        if obstacle := why_skipped(name):
            print(f"{name} is skipped: {obstacle}", file=sys.stderr)
            continue
        try:
            PARTS[name].compare(options, results)
        except rig.Failure as failure:
            results.fail(name, failure)


def main():
    options = parse_options()
    rig.clean_up_on_sigterm()
    results = Results(options.json)
    for path in options.saved or []:
        try:
            results.load(path)
        except (ValueError, KeyError, TypeError):
            sys.exit(f"{path} does not hold saved results")
    try:
        if not options.saved:
            measure(options, results)
        results.save()
        print_report(results)
        if options.plot:
            plot.draw(results, options.plot)
    except rig.Failure as failure:
        sys.exit(f"cannot draw the plot: {failure}")
    except OSError as error:
        sys.exit(str(error))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
