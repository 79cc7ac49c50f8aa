"""Two nodes on one fabric, each with a daemon and a job of either version."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import rig


class Daemon(rig.Daemon):
    def __init__(self, build, home, node, launcher, options):
        super().__init__(build, home / str(node), [], home / f"ferryd{node}.log")
        self.launcher, self.options = launcher, options

    def start(self):
        fabric = ["-o", "peers.listen=127.0.0.1:0"] if self.launcher else ["--loopback"]
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(
                [*self.launcher, self.build.ferryd, "--config", os.devnull, "--runtime-dir",
                 self.directory, *fabric, *self.options],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def replace_with(self, build):
        self.stop()
        self.build = build
        self.start()
        self.wait_until_ready()

    def messages(self):
        traffic = self.ask("stats")["traffic"]
        return traffic["messages_sent"] + traffic["messages_received"]


class Nodes(contextlib.ExitStack):
    """Ends whatever it started."""

    def __init__(self, today):
        super().__init__()
        self.today, self.emulator, self.daemons = today, [], []
        self.endless_size = "600K"
        # Not tmp_path, which can be too long for a socket's address.
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ferry-")))

    def emulate(self, machine):
        """The fabric lasts until its command's input is closed."""
        program = self.today.directory / "tests/nic/emulated-nic"
        fabric = subprocess.Popen(
            [program, "run", machine, "--", "sh", "-c", 'echo "$EMULATED_NIC"; exec cat'],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

        @self.callback
        def end():
            fabric.communicate(timeout=60)
            assert fabric.returncode == 0, "the emulated NIC failed, or saw a violation"

        self.emulator = ["env", "EMULATED_NIC=" + fabric.stdout.readline().strip(), program]

    def launcher(self, node):
        return [*self.emulator, "enter", str(node), "--"] if self.emulator else []

    def start_daemons(self, *builds, todays_settings=()):
        for node, build in enumerate(builds):
            options = ["-o" + each for each in todays_settings if build is self.today]
            self.daemons.append(Daemon(build, self.home, node, self.launcher(node), options))
            self.callback(self.daemons[node].kill)
            self.daemons[node].start()
        for daemon in self.daemons:
            daemon.wait_until_ready()
        return self.daemons

    def start_rank(self, node, build, *arguments):
        """Always today's ferry-bench: only it can load a plugin that was built with sanitizers."""
        rank = self.enter_context(subprocess.Popen(
            [self.today.ferry_bench, "--plugin", build.plugin, *arguments], text=True,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            env=os.environ | {"NCCL_NET": "ferry",
                              "FERRY_RUNTIME_DIR": str(self.daemons[node].directory)}))
        self.callback(rank.kill)
        return rank

    def start_job(self, plugins, *plan):
        """Streams from node 0 to node 1. A rank exits with 1 at the first wrong byte."""
        listener = self.start_rank(1, plugins[1], "--listen=127.0.0.1:0")
        port = next(line for line in listener.stderr if "listening" in line.lower()).split()[-1]
        return self.start_rank(0, plugins[0], f"--connect=127.0.0.1:{port}", "--check-all",
                               *plan), listener

    def start_endless_job(self, plugins):
        return self.start_job(plugins, "--tests=bandwidth", "--sizes=" + self.endless_size,
                              "--seconds=3600")

    def require_progress(self, ranks):
        """Waits for several windows of messages, so that all those in flight have been checked."""
        for daemon in self.daemons:
            goal = daemon.messages() + 50
            assert rig.wait_until(lambda: any(rank.poll() is not None for rank in ranks)
                                  or daemon.messages() >= goal, 60)
        for rank in ranks:
            assert rank.poll() is None, rank.stderr.read()
