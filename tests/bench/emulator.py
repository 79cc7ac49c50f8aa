"""A fabric of emulated NICs, for the benchmarks and the GPU checks. See tests/nic/README.md."""

import collections
import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from rig import ROOT, Failure, tail

TWO_NICS = ROOT / "tests/bench/two-nics.ini"
ONE_EFA = ROOT / "tests/bench/one-efa.ini"
# These undo what --loopback does to the choice of NICs.
FERRYD_ON_VERBS = ("nics.backend=verbs", "nics.include=all")
FERRYD_ON_EFA = ("nics.backend=libfabric", "nics.include=all")
NCCL_IB = {
    "NCCL_NET": "IB",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_IB_DISABLE": "0",
    # Otherwise NCCL 2.28.9 crashes at the start on any NIC that libmlx5 does not know.
    "NCCL_GIN_TYPE": "0",
}


def why_it_cannot_run():
    return "the emulated NIC takes root" if os.geteuid() else None


def totals(counters):
    """Sums what `emulated-nic counters` prints over its NICs."""
    total = collections.Counter()
    for nic in counters.values():
        total.update({name: count for name, count in nic.items() if name != "commands"})
    return total


class Fabric:
    def __init__(self, build, address):
        self.command = ["env", f"EMULATED_NIC={address}", str(build.emulated_nic)]

    def entry(self, node):
        """What goes before a command that is to run on a node."""
        return [*self.command, "enter", str(node), "--"]

    def ask(self, *words):
        answer = subprocess.run([*self.command, *words], text=True, timeout=30,
                                capture_output=True, check=False)
        if answer.returncode:
            raise Failure(f"emulated-nic {' '.join(words)}: {answer.stderr.strip()}")
        return answer.stdout

    def set(self, target, *settings):
        self.ask("set", target, *settings)

    def counters(self, target="*"):
        return json.loads(self.ask("counters", target))


@contextlib.contextmanager
def running_fabric(build, machine, options, logs=None):
    """Yields a Fabric, with the options of `emulated-nic run`. A violation is a Failure."""
    with contextlib.ExitStack() as stack:
        logs = logs or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ferry-")))
        log = logs / "nic.log"
        errors = stack.enter_context(log.open("w"))
        # The fabric lasts as long as its command, and that ends with its input.
        process = stack.enter_context(subprocess.Popen(
            [build.emulated_nic, "run", *options, machine, "--",
             "sh", "-c", 'echo "$EMULATED_NIC"; exec cat'],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True))
        if address := process.stdout.readline().strip():
            yield Fabric(build, address)
        process.stdin.close()
        if process.wait() or not address:
            raise Failure("\n".join([f"the emulated NIC ended with status {process.returncode}",
                                     *tail(log, 5)]))
