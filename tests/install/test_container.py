"""A job in namespaces of its own, whose root has only itself, glibc and what the CDI spec adds."""

import json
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
JOB = ["/job", "--fork", "--sizes", "8,1M", "--seconds", "0.05", "--check-all"]


@pytest.fixture
def image(installed, tmp_path):
    """With this machine's glibc."""
    listed = subprocess.check_output(["ldd", installed.ferry_bench], text=True)
    for library in re.findall(r"(/\S+) \(0x", listed):
        assert re.match(r"ld-linux|lib(c|m|dl|pthread)\.", Path(library).name)
        (tmp_path / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, tmp_path / library[1:])
    shutil.copy(installed.ferry_bench, tmp_path / "job")
    return tmp_path


@pytest.fixture
def old_image(installed, tmp_path, glibc_2_28):
    """With Rocky 8's."""
    (tmp_path / "lib64").mkdir()
    for library in glibc_2_28.glob("*.so.?"):
        shutil.copy(library, tmp_path / "lib64")
    shutil.copy(installed.ferry_bench, tmp_path / "job")
    return tmp_path


def run_in_container(installed, daemon, root, command, environment=()):
    spec = yaml.safe_load((installed.etc / "cdi/ferry.yaml").read_text())
    edits = spec["devices"][0]["containerEdits"]
    commands = []
    for mount in edits["mounts"]:
        source = installed.staged(mount["hostPath"])
        if mount["hostPath"] == "/run/ferry/client":
            source = daemon.directory / "client"
        target = root / mount["containerPath"][1:]
        target.parent.mkdir(parents=True, exist_ok=True)
        (target.mkdir if source.is_dir() else target.touch)(exist_ok=True)
        commands.append(["mount", "-o", ",".join(mount["options"]), str(source), str(target)])
    commands.append(["env", "-i", "PATH=/usr/local/bin", *edits["env"], *environment,
                     shutil.which("chroot"), str(root), *command])
    done = subprocess.run([*UNSHARE, "sh", "-ec", "\n".join(map(shlex.join, commands))],
                          stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("name, environment", [
    ("libnccl-net-ferry.so", []),
    ("libnccl-net.so", ["LD_LIBRARY_PATH=/usr/lib/ferry/compat"]),
    ("libnccl-net-ofi.so", ["LD_LIBRARY_PATH=/usr/lib/ferry/compat"]),
    ("libnccl-net-aws-ofi.so", ["LD_LIBRARY_PATH=/usr/lib/ferry/compat"]),
])
def test_a_bare_container_moves_checked_data(installed, image, name, environment):
    with rig.running_daemons(installed, [[]]) as (daemon,):
        run_in_container(installed, daemon, image, [*JOB, "--plugin", name], environment)
        stats = daemon.ask("stats")
        assert stats["traffic"]["bytes_received"] > rig.MIB
        if daemon.ask("status")["maps_host_memory"]:
            assert stats["ways"]["host_mapped"] > 0 and stats["ways"]["host_shadow"] == 0


def test_the_plugin_and_ferryctl_run_on_glibc_2_28(installed, old_image):
    with rig.running_daemons(installed, [[]]) as (daemon,):
        def ferryctl(*arguments):
            return run_in_container(installed, daemon, old_image, ["ferryctl", *arguments])

        assert "All data checks passed" in ferryctl("run", "--", *JOB)
        assert daemon.ask("stats")["traffic"]["bytes_received"] > rig.MIB
        findings = json.loads(ferryctl("--json", "doctor"))["findings"]
        assert any((each["check"], each["level"]) == ("plugin", "ok") for each in findings)
        assert json.loads(ferryctl("--json", "why", "--job", "1"))["verdict"] == "ok"
