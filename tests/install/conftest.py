"""The build, installed under a scratch directory."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
import rig  # noqa: E402


class Installation:
    """Has the attributes that rig needs of a build."""

    def __init__(self, build, destdir=""):
        self.build, self.destdir = build, str(destdir)
        self.install()
        listed = subprocess.check_output(["meson", "introspect", "--buildoptions", build])
        options = {option["name"]: option["value"] for option in json.loads(listed)}
        self.prefix, self.bin, self.lib, self.etc = (
            self.staged(Path(options["prefix"], options.get(name, "")))
            for name in ("", "bindir", "libdir", "sysconfdir"))
        self.ferryd, self.ferryctl = self.bin / "ferryd", self.bin / "ferryctl"
        self.ferry_bench = self.bin / "ferry-bench"

    def install(self):
        subprocess.run(["meson", "install", "--quiet", "--no-rebuild", "-C", self.build],
                       env=os.environ | {"DESTDIR": self.destdir}, check=True)

    def staged(self, path):
        return Path(self.destdir + str(path))

    def job_environment(self, daemon):
        return {"NCCL_NET": "ferry", "FERRY_RUNTIME_DIR": str(daemon.directory),
                "LD_LIBRARY_PATH": str(self.lib)}

    def require_bench_runs(self):
        with rig.running_daemons(self, [[], []]) as (first, second):
            subprocess.run([self.ferry_bench, "--sizes", "8,1M", "--seconds", "0.05", "--check-all",
                            "--second-runtime-dir", second.directory],
                           cwd="/", env=self.job_environment(first), check=True)
            assert second.ask("stats")["traffic"]["messages_received"] > 0


@pytest.fixture(scope="session")
def conda():
    """Gives a function that returns a prefix with these packages of conda-forge."""
    if not shutil.which("micromamba"):
        pytest.skip("this needs packages from conda-forge, and micromamba is not installed")

    def prefix_with(name, *packages):
        prefix = rig.ROOT / "build-tools" / name
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(["micromamba", "create", "--quiet", "--yes", "--prefix", prefix,
                            "--override-channels", "--channel", "conda-forge", *packages],
                           check=True)
            (prefix / "complete").touch()
        return prefix
    return prefix_with


@pytest.fixture(scope="session")
def glibc_2_28(conda):
    """The directory of its libraries and its loader."""
    if os.uname().machine != "x86_64":
        pytest.skip("this glibc is for x86-64")
    [found] = conda("glibc-2.28", "sysroot_linux-64=2.28").glob("*/sysroot/lib64")
    return found


@pytest.fixture(scope="session")
def install():
    return Installation


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    build = os.environ.get("FERRY_BUILD", rig.ROOT / "build")
    return Installation(build, tmp_path_factory.mktemp("installed"))
