"""Today's build, the released one, and nodes to run them on."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
import released  # noqa: E402
import rig  # noqa: E402
from two_nodes import Nodes  # noqa: E402


@pytest.fixture(scope="session")
def today():
    return rig.Build(os.environ.get("FERRY_BUILD", rig.ROOT / "build"))


@pytest.fixture(scope="session")
def release(today):
    return released.build_like(today)


@pytest.fixture(scope="session")
def why_no_emulated_nic(today):
    if any(option["name"] == "b_sanitize" and option["value"] not in ("none", [])
           for option in released.options_of(today)):
        return "the released ferryd cannot load an emulated NIC that was built with sanitizers"
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode:
        return "the emulated NIC needs root, and a mount namespace"
    return None


@pytest.fixture(params=["tcp", "ib", "roce-rails"])
def nodes(request, today, release, why_no_emulated_nic):
    with Nodes(today) as made:
        if request.param != "tcp":
            if why_no_emulated_nic:
                pytest.skip(why_no_emulated_nic)
            made.emulate(request.param)
        yield made
        for daemon in made.daemons:
            daemon.stop()
