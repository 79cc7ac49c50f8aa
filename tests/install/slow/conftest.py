import subprocess

import pytest

import rig


@pytest.fixture(scope="session")
def rpms():
    subprocess.run([rig.ROOT / "scripts/build-rpms"], check=True)
    return sorted((rig.ROOT / "build-rpms").glob("*.rpm"))
