import subprocess

import pytest

import rig


@pytest.fixture(scope="session")
def rpms():
    subprocess.run([rig.ROOT / "scripts/build-rpms"], check=True)
    return sorted((rig.ROOT / "build-rpms").glob("*.rpm"))


@pytest.fixture(scope="session")
def packages():
    subprocess.run([rig.ROOT / "scripts/build-debs"], check=True)
    return sorted((rig.ROOT / "build-debs").glob("*.deb"))
