"""Seeded faults, each in a fresh job with one rank on each node, and what `why` says of them."""

import random
import signal
import time

from cluster import Job
from network import LINE_RATE_MBIT

# Each fault, and the verdict that it calls for.
VERDICTS = {
    "stop": "stopped", "kill": "exited", "exit": "exited", "skip": "not_called",
    "skip_on_old_nccl": "idle", "gpu": "gpu", "mismatch": "mismatch", "swap": "circle",
    "kill_daemon": "daemon", "freeze_daemon": "daemon", "unplug": "daemon", "cut": "link",
    "throttle": "slow_link", "compete": "competing_job", "late": "late",
}


class Case:
    def __init__(self, network, fault, seed):
        """The fault may be None."""
        self.network, self.fault, self.random = network, fault, random.Random(seed)
        nodes = self.random.sample(network.nodes, len(network.nodes))
        self.pattern = self.random.choice(["ring", "tree"])
        options = ["old"] * (fault == "skip_on_old_nccl") + ["brittle"] * self.random.randrange(2)
        self.job = Job(network, nodes, self.pattern, seed, options)
        self.rank = self.random.randrange(len(nodes))
        self.node, self.pid = nodes[self.rank], self.job.ranks[self.rank].pid
        parent = (self.rank - 1) // 2 if self.rank else 1
        self.neighbour = nodes[(self.rank + 1) % len(nodes) if self.pattern == "ring" else parent]
        self.asked = self.random.choice(nodes)
        self.rival = None

    def inject(self):
        fault, process = self.fault, self.job.ranks[self.rank]
        if fault in ("stop", "kill"):
            process.send_signal(signal.SIGSTOP if fault == "stop" else signal.SIGKILL)
        elif fault == "kill_daemon":
            self.node.kill()
        elif fault == "freeze_daemon":
            self.node.daemon.send_signal(signal.SIGSTOP)
        elif fault == "unplug":
            self.network.plug(self.node, False)
        elif fault == "cut":
            self.network.route(self.node, self.neighbour, False)
        elif fault == "throttle":
            self.network.throttle(self.node, LINE_RATE_MBIT // self.random.randrange(30, 100))
        elif fault == "compete":
            others = [node for node in self.network.nodes if node is not self.node]
            pair = [self.node, self.random.choice(others)]
            self.rival = Job(self.network, pair, "stream", 1 << 20)
        elif fault == "late":
            self.job.order(self.rank, f"late {self.random.randrange(50, 150)}")
        elif fault:
            self.job.order(self.rank, fault.removesuffix("_on_old_nccl"))

    def clear_up(self):
        self.job.kill()
        if self.rival:
            self.rival.kill()
        if self.fault == "unplug":
            self.network.plug(self.node, True)
        elif self.fault == "cut":
            self.network.route(self.node, self.neighbour, True)
        elif self.fault == "throttle":
            self.network.throttle(self.node, LINE_RATE_MBIT)
        elif self.fault == "freeze_daemon":
            self.node.daemon.send_signal(signal.SIGCONT)
        self.node.start()

    def is_guilty(self, culprit):
        """Either end of a cut link or of a rival job; a faulty node; or else the very process."""
        if self.fault == "cut":
            return culprit["host"] in (self.node.name, self.neighbour.name)
        if self.fault == "compete":
            return culprit["host"] in [node.name for node in self.rival.nodes]
        if VERDICTS.get(self.fault) in ("daemon", "slow_link"):
            return culprit["host"] == self.node.name
        blamed = culprit["host"], culprit["pid"], culprit["rank"]
        return self.fault and blamed == (self.node.name, self.pid, self.rank)

    def is_right(self, answer):
        return answer["verdict"] == VERDICTS.get(self.fault) and bool(answer["culprit"]) and \
            self.is_guilty(answer["culprit"])

    def is_unjust(self, answer):
        return bool(answer["culprit"]) and not self.is_guilty(answer["culprit"])

    def watch(self, seconds, pause):
        """Asks until the answer is right. Returns all answers, and when the last one came."""
        self.inject()
        began, answers = time.monotonic(), []
        while not answers or not (self.is_right(answers[-1]) or time.monotonic() - began > seconds):
            time.sleep(pause)
            answers.append(self.job.why(self.asked))
        return answers, time.monotonic() - began
