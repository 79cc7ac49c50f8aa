"""Debian's own verbs programs on the emulated NIC, and emulated-nic's command line."""
import json
import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["FERRY_BUILD"])
NIC = BUILD / "tests/nic/emulated-nic"

pytestmark = [
    pytest.mark.skipif(subprocess.run(["unshare", "--mount", "--net", "true"]).returncode != 0,
                       reason="needs root and namespaces"),
    pytest.mark.skipif(b"libasan" in NIC.read_bytes(),
                       reason="Debian's programs cannot load a library that is built with ASan"),
]


def run(arguments, script):
    return subprocess.run([NIC, "run", *arguments.split(), "--", "sh", "-ec", script], text=True,
                          env={**os.environ, "nic": NIC}, capture_output=True, timeout=120)


@pytest.mark.parametrize("program", ["ibv_rc_pingpong -c", "ibv_rc_pingpong -c -e",
                                     "ibv_srq_pingpong -c -q 1"])
@pytest.mark.parametrize("machine, gid", [("ib", ""), ("roce", "-g 3")])
def test_pingpong(machine, gid, program):
    # The server listens on every address, so it gets a network of its own.
    result = run(f"--interfaces {machine}", f"""
        $nic enter 1 -- {program} {gid} -n 200 >&2 &
        until ss -Hltn | grep -q :18515; do sleep 0.01; done
        $nic enter 0 -- {program} {gid} -n 200 127.0.0.1 >&2
        wait $!
        $nic counters""")
    assert result.returncode == 0 and "invalid data" not in result.stderr, result.stderr
    for counters in json.loads(result.stdout).values():
        assert (counters["sends"], counters["send_bytes"]) == (200, 200 * 4096)


def test_a_node_sees_its_own_machine_change():
    result = run("--nodes 3 --set 2/mlx5_1,present=off roce-rails", """
        $nic enter 2 -- sh -ec '
            ls /sys/class/infiniband /dev/infiniband
            $nic set 2/mlx5_1 present=on gid.5=192.0.2.7
            ls /sys/class/infiniband
            ibv_devinfo -v -d mlx5_1
            $nic enter 0 -- cat /sys/class/infiniband/mlx5_1/ports/1/gids/3'""")
    assert result.returncode == 0, result.stderr
    assert result.stdout.split()[:6] == ["/dev/infiniband:", "uverbs0", "/sys/class/infiniband:",
                                         "mlx5_0", "mlx5_0", "mlx5_1"]
    assert "::ffff:192.0.2.7, RoCE v2" in result.stdout
    assert result.stdout.endswith("ffff:0a65:0002\n")


def test_ferryd_finds_the_subnets_of_roce(tmp_path):
    result = run("--interfaces roce-rails", f"""
        $nic enter 1 -- {BUILD}/daemon/ferryd --config /dev/null --runtime-dir {tmp_path} \\
            -o peers.listen=127.0.0.1:0 &
        until {BUILD}/client/ctl/ferryctl --runtime-dir {tmp_path} nics --json 2>/dev/null
            do kill -0 $!; sleep 0.02; done
        kill $!; wait $!; ip -brief address show emu1p2 >&2""")
    assert result.returncode == 0, result.stderr
    assert [nic["address"] for nic in json.loads(result.stdout)["nics"] if nic["usable"]] == [
        "10.100.1.1", "10.101.1.2"]
    assert "10.101.1.2/16" in result.stderr


def test_with_the_real_sysfs_the_nic_is_beside_the_gpu(monkeypatch):
    gpu = next(Path("/sys/bus/pci/devices").glob("*"), None)
    if not gpu:
        pytest.skip("needs a PCI device to play the GPU")
    monkeypatch.setenv("FAKE_CUDA_BUS_ID", gpu.name.upper())
    # NCCL finds a function from its address by way of its bus.
    result = run("--cuda fake --real-sysfs --set peermem=on ib", f"""
        $nic enter 1 -- sh -ec '
            realpath /sys/class/infiniband/mlx5_0/device
            realpath /sys/class/pci_bus/00fe:01/../../00fe:01:00.0
            realpath /sys/class/pci_bus/{gpu.name[:7]}/../../{gpu.name}
            cat {gpu}/vendor /sys/devices/system/cpu/online /sys/module/nvidia_peermem/version'""")
    beside = str(gpu.resolve().parent / "00fe:01:00.0")
    assert result.stdout.split() == [
        beside, beside, str(gpu.resolve()), (gpu / "vendor").read_text().strip(),
        Path("/sys/devices/system/cpu/online").read_text().strip(), "emulated"], result.stderr


def test_libfabric_loads_beside_it():
    result = run("ib", "ldd -r $(pkgconf --variable=libdir libfabric)/libfabric.so.1 2>&1")
    assert "/emulated-nic-" in result.stdout
    assert "undefined" not in result.stdout and "not found" not in result.stdout


def test_the_status_is_the_commands_and_nothing_is_left():
    result = run("ib", "echo $EMULATED_NIC; exit 7")
    assert result.returncode == 7 and not Path(result.stdout.strip()).exists()


def test_a_violation_fails_the_run():
    result = run("--interfaces ib", """
        ibv_rc_pingpong -l 16 -n 1 &
        until ss -Hltn | grep -q :18515; do sleep 0.01; done
        ibv_rc_pingpong -n 1 127.0.0.1 || true""")
    assert result.returncode == 1 and "sl is wrong" in result.stderr


@pytest.mark.parametrize("arguments, script, words", [
    ("nowhere", "true", "no machine called nowhere"),
    ("--set speed=7 ib", "true", "speed=7: a bad value"),
    ("ib", "$nic set '*' colour=red", "no such setting"),
    ("ib", "$nic set 5/mlx5_0 reset", "names no NIC"),
])
def test_bad_input_is_explained(arguments, script, words):
    result = run(arguments, script)
    assert result.returncode == 2 and words in result.stderr
