"""A job in namespaces of its own, whose root has only itself, libc and what the CDI spec adds."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import rig

UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount", "--net", "--ipc"]
if os.geteuid() != 0:
    UNSHARE.append("--map-root-user")
pytestmark = pytest.mark.skipif(subprocess.call([*UNSHARE, "true"]) != 0,
                                reason="this user cannot make namespaces")


def make_root(root, program):
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True))
    for library in libraries:
        assert re.match(r"(ld-linux|libc\.|libm\.|libjson-c\.)", Path(library).name)
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])
    shutil.copy(program, root / "job")


def run_in_container(installed, daemon, root, arguments, environment):
    make_root(root, installed.ferry_bench)
    spec = yaml.safe_load((installed.etc / "cdi/ferry.yaml").read_text())
    edits = spec["devices"][0]["containerEdits"]
    commands = []
    for mount in edits["mounts"]:
        source = installed.staged(mount["hostPath"])
        if mount["hostPath"] == "/run/ferry/client":
            source = daemon.directory / "client"
        target = root / mount["containerPath"][1:]
        target.parent.mkdir(parents=True, exist_ok=True)
        (target.mkdir if source.is_dir() else target.touch)()
        commands.append(["mount", "-o", ",".join(mount["options"]), str(source), str(target)])
    commands.append(["env", "-i", *edits["env"], *environment, shutil.which("chroot"), str(root),
                     "/job", *arguments])
    subprocess.run([*UNSHARE, "sh", "-ec", "\n".join(map(shlex.join, commands))], check=True)


@pytest.mark.parametrize("name, environment", [
    ("libnccl-net-ferry.so", []),
    ("libnccl-net.so", ["LD_LIBRARY_PATH=/usr/lib/ferry/compat"]),
    ("libnccl-net-ofi.so", ["LD_LIBRARY_PATH=/usr/lib/ferry/compat"]),
    ("libnccl-net-aws-ofi.so", ["LD_LIBRARY_PATH=/usr/lib/ferry/compat"]),
])
def test_a_bare_container_moves_checked_data(installed, tmp_path, name, environment):
    with rig.running_daemons(installed, [[]]) as (daemon,):
        run_in_container(
            installed, daemon, tmp_path,
            ["--plugin", name, "--fork", "--sizes", "8,1M", "--seconds", "0.05", "--check-all"],
            environment)
        stats = daemon.ask("stats")
        assert stats["traffic"]["bytes_received"] > rig.MIB
        if daemon.ask("status")["maps_host_memory"]:
            assert stats["ways"]["host_mapped"] > 0 and stats["ways"]["host_shadow"] == 0
