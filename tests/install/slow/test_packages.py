"""The Debian packages, installed in the guest with systemd as PID 1."""

import re
import subprocess
from pathlib import Path

import pytest

import rig

SCRIPT = Path(__file__).resolve().with_name("under-systemd")
CHECKS = re.findall(r"^check_(\w+)\(\)", SCRIPT.read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def packages():
    subprocess.run([rig.ROOT / "scripts/build-debs"], check=True)
    return sorted((rig.ROOT / "build-debs").glob("*.deb"))


@pytest.fixture(scope="module")
def transcript(packages):
    """One boot serves every check."""
    return subprocess.run([rig.ROOT / "scripts/guest", "--systemd", SCRIPT, *packages], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False).stdout


def test_the_plugins_package_needs_only_libc(packages):
    depends = subprocess.check_output(["dpkg-deb", "--field", packages[1], "Depends"], text=True)
    assert re.fullmatch(r"libc6 \(>= 2\.([12]?\d|3[0-4])\)\n", depends)


@pytest.mark.parametrize("check", CHECKS)
def test_under_systemd(transcript, check):
    if f"PASS {check}\n" not in transcript:
        pytest.fail(transcript, pytrace=False)
