"""Namespaces in which servers can use loopback and fixed paths. Leaving ends all in them."""

import subprocess
from pathlib import Path

import pytest

import rig

UNSHARE = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child",
           "--mount-proc"]
# Some servers will not start on a machine that has only 127.0.0.1.
ADDRESS = "192.0.2.1"
TOOLS = rig.ROOT / "build-tools"
needs_namespaces = pytest.mark.skipif(subprocess.call([*UNSHARE, "true"]) != 0,
                                      reason="needs root, to make namespaces")


class Sandbox:
    """The packages that scripts/install-packages has unpacked appear there as installed."""

    def __init__(self, directory):
        self.directory, self.servers = Path(directory), {}

    def __enter__(self):
        self.holder = subprocess.Popen(
            [*UNSHARE, "sh", "-ec", f"""
             ip link set lo up
             ip address add {ADDRESS} dev lo
             hostname localhost
             mount -t overlay overlay -o lowerdir=/usr:{TOOLS}/usr /usr
             echo; while :; do sleep 1000 & wait; done"""], stdout=subprocess.PIPE)
        assert self.holder.stdout.readline()
        init = Path(f"/proc/{self.holder.pid}/task/{self.holder.pid}/children").read_text().strip()
        self.on_its_network = ["nsenter", f"--target={init}", "--net"]
        self.inside = [*self.on_its_network, "--uts", "--mount", "--pid",
                       "env", f"--chdir={self.directory}"]
        return self

    def run(self, *command, check=True, **options):
        done = subprocess.run([*self.inside, *command], text=True, capture_output=True, timeout=120,
                              **options)
        assert not (check and done.returncode), done.stdout + done.stderr + self.logs()
        return done

    def start(self, name, *command, **options):
        with open(self.directory / f"{name}.log", "a") as log:
            self.servers[name] = subprocess.Popen([*self.inside, *command], stdout=log, stderr=log,
                                                  stdin=subprocess.DEVNULL, **options)

    def eventually(self, condition):
        assert rig.wait_until(condition, 60), self.logs()

    def logs(self):
        return "".join(f"\n{name}: {line}" for name in self.servers
                       for line in rig.tail(self.directory / f"{name}.log"))

    def __exit__(self, *_):
        self.holder.kill()
        self.holder.communicate()
        for server in self.servers.values():
            server.wait()
