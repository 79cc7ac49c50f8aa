"""Real daemons, and jobs of trainers on them. A Cluster owns every process that it starts."""

import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

BUILD = Path(os.environ.get("FERRY_BUILD", Path(__file__).parents[2] / "build")).resolve()
PATIENCE = 60
KEY = "an example key for tests, 0123456789"
# There are far more daemons than cores.
FRUGAL = ["engine.spin=0", "engine.stay_awake=0", "engine.workers=1"]


def eventually(condition, what):
    """Returns the condition's first true value."""
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def end(process):
    process.kill()
    process.communicate()


class Node:
    def __init__(self, cluster, name):
        self.name, self.dir = name, cluster.dir / name
        self.settings = list(cluster.settings)
        self.program = BUILD / "daemon/ferryd"
        self.prefix, self.flags = [], ["--loopback"]
        self.daemon = None
        self.log = cluster.dir / f"{name}.log"
        self.config = cluster.dir / f"{name}.conf"
        self.config.touch()

    def spawn(self):
        with open(self.log, "ab") as log:
            self.daemon = subprocess.Popen(
                [*self.prefix, self.program, "--config", self.config, "--runtime-dir", self.dir,
                 *self.flags, *(f"-o{setting}" for setting in self.settings)], stderr=log)

    def start(self):
        if not self.daemon:
            self.spawn()
        eventually(lambda: self.ctl("status").stdout or self.daemon.poll() is not None, "ferryd")
        assert self.daemon.poll() is None, self.log.read_text()
        return self

    def kill(self):
        end(self.daemon)
        self.daemon = None

    def stop(self):
        self.daemon.send_signal(signal.SIGCONT)
        self.daemon.terminate()
        assert self.daemon.wait(PATIENCE) == 0, self.log.read_text()
        self.daemon = None

    def restart(self, *settings):
        self.stop()
        self.settings += settings
        return self.start()

    def write_keys(self, *lines):
        """For its next start or reload."""
        path = self.dir.with_suffix(".key")
        path.touch(0o600)
        path.write_text("".join(f"{line}\n" for line in lines))
        self.config.write_text(f"[peers]\nkey_file = {path}\n")

    def reload(self):
        before = len(self.events("reload"))
        self.daemon.send_signal(signal.SIGHUP)
        eventually(lambda: len(self.events("reload")) > before, "the reload")

    def address(self):
        return self.json("status")["peer_address"]

    def ctl(self, *arguments, **options):
        with open(BUILD / "client/ctl/ferryctl", "rb") as program:
            # By its descriptor, since another user may not reach the build directory.
            return subprocess.run(
                [*self.prefix, f"/proc/self/fd/{program.fileno()}", "--runtime-dir", self.dir,
                 *arguments], capture_output=True, text=True, pass_fds=[program.fileno()],
                **options)

    def json(self, *arguments, **options):
        return json.loads(self.ctl("--json", *arguments, **options).stdout)

    def events(self, kind, *filters):
        return [event for event in self.json("events", *filters)["events"] if event["kind"] == kind]


class Job:
    """Rank N runs on nodes[N]."""

    def __init__(self, cluster, nodes, pattern="ring", seed=1, options=(), env=None):
        self.nodes = nodes
        self.dir = Path(tempfile.mkdtemp(dir=cluster.dir))
        self.tag = self.dir.name
        self.ranks = []
        cluster.jobs.append(self)
        for rank, node in enumerate(nodes):
            variables = {"FERRY_RUNTIME_DIR": str(node.dir), "FERRY_TAG": self.tag,
                         "NCCL_NET": "ferry", "RANK": str(rank)} | (env or {})
            with open(self.dir / f"{rank}.log", "wb") as log:
                self.ranks.append(subprocess.Popen(
                    [BUILD / "tests/why/trainer", BUILD / "client/nccl/libnccl-net-ferry.so",
                     self.dir, str(rank), str(len(nodes)), pattern, str(seed), *options],
                    stdin=subprocess.PIPE, stdout=log, stderr=log, env=variables))
        for rank in range(len(nodes)):
            eventually(lambda: "running" in self.log(rank), f"rank {rank} to connect")

    def log(self, rank):
        return (self.dir / f"{rank}.log").read_text()

    def order(self, rank, fault):
        os.write(self.ranks[rank].stdin.fileno(), fault.encode())

    def why(self, node):
        return node.json("why", "--job", self.tag)

    def finish(self):
        for process in self.ranks:
            assert process.wait(PATIENCE) == 0

    def kill(self):
        for process in self.ranks:
            process.kill()
        while self.ranks:
            end(self.ranks.pop())


class Cluster:
    """Its daemons are on loopback."""

    def __init__(self, *settings):
        # Not pytest's tmp_path, which can be too long for a socket's address.
        self.temporary = tempfile.TemporaryDirectory(prefix="ferry-why-")
        self.dir = Path(self.temporary.name)
        self.dir.chmod(0o755)
        self.settings = [*FRUGAL, *settings]
        self.nodes, self.jobs = [], []

    def add_node(self):
        self.nodes.append(Node(self, f"node{len(self.nodes)}"))
        return self.nodes[-1]

    def start(self, count, key=None):
        nodes = [self.add_node() for _ in range(count)]
        for node in nodes:
            if key:
                node.write_keys(key)
            node.spawn()
        return [node.start() for node in nodes]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            for job in self.jobs:
                job.kill()
            for node in self.nodes:
                if node.daemon and not failure:
                    node.stop()
        finally:
            for node in self.nodes:
                if node.daemon:
                    node.kill()
            self.temporary.cleanup()
