"""The daemon's image. There is no container engine here, so its steps run in a Debian root."""

import json
import os
import re
import shutil
import subprocess

import pytest

import emulator
import rig

BUILD = rig.Build(os.environ["FERRY_BUILD"])
STEPS = (rig.ROOT / "config/kubernetes/Containerfile").read_text().replace("\\\n", "")
SUITES = {"12": "bookworm", "13": "trixie"}

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")


def inside(root, *shared):
    """What goes before a command that is to run there, and to see these folders."""
    script = "".join(f'mkdir -p "$0{path}"; mount --rbind {path} "$0{path}"; ' for path in shared)
    return ["unshare", "--mount", "sh", "-ec", script + 'exec chroot "$0" "$@"', root]


@pytest.fixture(scope="module")
def image(packages):
    subprocess.run([rig.ROOT / "scripts/install-packages", "image"], check=True)
    root = rig.ROOT / "build-image"
    shutil.rmtree(root, ignore_errors=True)
    suite = SUITES[re.search(r"^FROM debian:(\d+)", STEPS, re.MULTILINE)[1]]
    subprocess.run(["debootstrap", "--variant=minbase", suite, root], check=True)
    for step, rest in re.findall(r"^(COPY|RUN) (.*)", STEPS, re.MULTILINE):
        if step == "RUN":
            subprocess.run([*inside(root, "/proc"), "sh", "-ec", rest], check=True)
            continue
        sources, target = rest.split()
        (root / target[1:]).mkdir(parents=True, exist_ok=True)
        for source in rig.ROOT.glob(sources):
            shutil.copy(source, root / target[1:])
    yield root
    shutil.rmtree(root)


def test_the_device_plugin_has_its_libraries(image):
    subprocess.run([*inside(image), "python3", "-c",
                    "import sys; sys.path.append('/usr/share/ferry/kubernetes');"
                    "import device_plugin"], check=True)


def test_the_images_daemon_writes_natively_on_efa_and_takes_gpu_memory(image):
    packaged = rig.Build(BUILD.directory)
    packaged.ferryd = "ferryd"
    with emulator.running_fabric(BUILD, emulator.ONE_EFA, ["--nodes=1", "--cuda=fake"]) as fabric:
        entry = [*fabric.entry(0), *inside(image, "/proc", "/sys", "/dev", "/tmp", BUILD.directory)]
        with rig.running_daemons(packaged, [emulator.FERRYD_ON_EFA], entries=[entry]) as [daemon]:
            assert rig.wait_until(lambda: daemon.ask("nics")["nics"][0]["gpu_direct"], 30)
            [nic] = daemon.ask("nics")["nics"]
            report = subprocess.check_output(
                [BUILD.ferry_bench, "--json", "--sizes=1M", "--seconds=0.05", "--check-all"],
                env=os.environ | {"FERRY_RUNTIME_DIR": str(daemon.directory)}, timeout=120)
        assert (nic["backend"], nic["emulated_writes"]) == ("libfabric efa-direct", False)
        written = emulator.totals(fabric.counters())["write_with_immediate_bytes"]
        assert written >= json.loads(report)["bandwidth"][0]["messages"] * rig.MIB
