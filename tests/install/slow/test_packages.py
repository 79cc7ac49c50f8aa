"""The packages, installed in the guest with systemd as PID 1."""

import re
import subprocess
from pathlib import Path

import pytest

import rig

SCRIPT = Path(__file__).resolve().with_name("under-systemd")
RELEASE = "acdfc5f"
CHECKS = re.findall(r"^check_(\w+)\(\)", SCRIPT.read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def released_packages():
    source = rig.ROOT / "build-release" / f"{RELEASE}-packages"
    if not (source / "build-debs").exists():
        source.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xC", source], check=True,
                       input=subprocess.check_output(["git", "-C", rig.ROOT, "archive", RELEASE]))
        subprocess.run([source / "scripts/build-debs"], check=True)
    return source / "build-debs"


@pytest.fixture(scope="module")
def transcript(packages, released_packages, rpms):
    """One boot serves every check."""
    return subprocess.run([rig.ROOT / "scripts/guest", "--systemd", SCRIPT, packages[0].parent,
                           released_packages, rpms[0].parent], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False).stdout


def test_the_plugins_package_needs_only_libc(packages):
    depends = subprocess.check_output(["dpkg-deb", "--field", packages[1], "Depends"], text=True)
    assert re.fullmatch(r"libc6 \(>= 2\.(1?\d|2[0-8])\)\n", depends)


@pytest.mark.parametrize("check", CHECKS)
def test_under_systemd(transcript, check):
    if f"PASS {check}\n" not in transcript:
        pytest.fail(transcript, pytrace=False)
