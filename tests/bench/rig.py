"""Daemons on loopback and NCCL's environment, for the benchmarks and the GPU checks."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MIB = 1 << 20

# Two ranks on one GPU pass for two nodes, and talk only over loopback.
NCCL_ON_LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_RAS_ENABLE": "0",
    # Without it, NCCL 2.28 and 2.29 forget the plugin when their last communicator ends.
    "NCCL_NET_PLUGIN_REF_COUNT": "1",
}
NCCL_SOCKET = {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none"}
# lo has no PCI path, so NCCL would otherwise think it too far from the GPU.
NCCL_GPU_BUFFERS = {"NCCL_NET_GDR_LEVEL": "SYS", "NCCL_NET_GDR_READ": "1"}


class Failure(Exception):
    pass


class Build:
    def __init__(self, directory):
        self.directory = Path(directory).resolve()
        self.ferryd = self.directory / "daemon/ferryd"
        self.ferryctl = self.directory / "client/ctl/ferryctl"
        self.plugin = self.directory / "client/nccl/libnccl-net-ferry.so"
        self.ferry_bench = self.directory / "client/bench/ferry-bench"
        self.allreduce_timer = self.directory / "tests/bench/allreduce-timer"
        self.emulated_nic = self.directory / "tests/nic/emulated-nic"

    def missing(self, *more):
        needed = (self.ferryd, self.ferryctl, self.plugin, *more)
        return [str(path) for path in needed if not path.exists()]

    def nccl_environment(self):
        return {"NCCL_NET": "ferry", "NCCL_NET_PLUGIN": str(self.plugin)}


def add_build_option(parser):
    parser.add_argument("--build", type=Build, metavar="DIR",
                        default=os.environ.get("FERRY_BUILD", str(ROOT / "build")),
                        help="the build directory ($FERRY_BUILD, or build)")


def existing_file(text):
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text).absolute()


def add_settings_option(parser):
    parser.add_argument("-o", dest="settings", action="append", default=[],
                        metavar="SECTION.KEY=VALUE", help="a setting for every ferryd")


def clean_up_on_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))


def tail(path, lines=15):
    return Path(path).read_text(errors="replace").splitlines()[-lines:]


def wait_until(condition, seconds):
    """Returns whether the condition came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def gpu_query(field):
    """Returns a value for each GPU; none where there is no driver."""
    try:
        output = subprocess.check_output(
            ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"],
            text=True, stderr=subprocess.DEVNULL, timeout=30)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return []
    return output.splitlines()


class Daemon:
    def __init__(self, build, directory, settings, log, entry=()):
        self.build, self.directory, self.settings, self.log = build, directory, settings, log
        self.entry, self.process = entry, None

    def start(self):
        command = [*self.entry, self.build.ferryd, "--loopback", "--runtime-dir", self.directory]
        for setting in self.settings:
            command += ["-o", setting]
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log)

    def failure(self, what):
        return Failure("\n".join([f"ferryd {what}", *tail(self.log, 5)]))

    def require_running(self):
        if self.process.poll() is not None:
            raise self.failure(f"ended with status {self.process.returncode}")

    def ferryctl(self, command, as_json=True):
        self.require_running()
        return subprocess.run([self.build.ferryctl, command, *["--json"] * as_json],
                              text=True, timeout=30,
                              env=os.environ | {"FERRY_RUNTIME_DIR": str(self.directory)},
                              capture_output=True, check=False)

    def ask(self, command):
        answer = self.ferryctl(command)
        if answer.returncode:
            raise self.failure(f"did not answer `ferryctl {command}`: {answer.stderr.strip()}")
        return json.loads(answer.stdout)

    def wait_until_ready(self):
        if not wait_until(lambda: self.ferryctl("stats").returncode == 0, 30):
            raise self.failure("did not start in 30 s")

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.require_running()
        self.process.terminate()
        if not wait_until(lambda: self.process.poll() is not None, 10):
            raise self.failure("did not stop in 10 s")
        if self.process.returncode:
            raise self.failure(f"stopped with status {self.process.returncode}")


@contextlib.contextmanager
def running_daemons(build, settings_of_each, logs=None, entries=None):
    """Yields a ready daemon for each list of settings. They must last, and then stop cleanly.

    `entries` has what goes before each one's command, to put it on an emulated node.
    """
    with contextlib.ExitStack() as stack:
        # Apart from the logs, because a socket's path must be short.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ferry-")))
        daemons = [Daemon(build, home / str(number), settings,
                          (logs or home) / f"ferryd{number}.log",
                          entries[number] if entries else ())
                   for number, settings in enumerate(settings_of_each)]
        for daemon in daemons:
            stack.callback(daemon.kill)
            daemon.start()
        for daemon in daemons:
            daemon.wait_until_ready()
        yield daemons
        for daemon in daemons:
            daemon.stop()
