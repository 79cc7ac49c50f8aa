"""explain, snapshot and doctor on made-up copies of /sys, with no daemon."""

import shutil
import struct

import pytest
from machines import write

SWITCH = "pci0000:10/0000:10:01.0/0000:11:00.0"
APART = "pci0000:a0/0000:a0:00.0/0000:a1:00.0", "pci0000:c0/0000:c0:00.0/0000:c1:00.0"
TOGETHER = f"{SWITCH}/0000:12:00.0/0000:13:00.0", f"{SWITCH}/0000:12:04.0/0000:14:00.0"
FLAT = "pci0000:00/0000:00:04.0", "pci0000:00/0000:00:05.0"
PORT = "class/infiniband/mlx5_0/ports/1"


def make_node(root, gpu, nic, numa=0):
    write(root / "devices" / gpu, vendor="0x10de", numa_node=numa, **{"class": "0x030200"})
    write(root / "devices" / nic, vendor="0x15b3", numa_node=numa, **{"class": "0x020000"})
    write(root / PORT, link_layer="Ethernet", state="4: ACTIVE")
    (root / "class/infiniband/mlx5_0/device").symlink_to(f"../../../devices/{nic}")
    for slot in range(4):
        name = str(slot)
        write(root / PORT / "gids", **{name: "::ffff:192.0.2.5" if slot > 1 else "fe80::1"})
        write(root / PORT / "gid_attrs/types", **{name: "RoCE v2" if slot % 2 else "IB/RoCE v1"})
        write(root / PORT / "gid_attrs/ndevs", **{name: "eth0"})
    return root


def set_acs(root, bridge, control):
    config = bytearray(4096)
    struct.pack_into("<IHH", config, 0x100, 0x1000d, 0x5f, control)
    (root / "devices" / bridge / "config").write_bytes(config)


def only_pair(ctl, root, **env):
    [pair] = ctl.json("explain", "gdr", "--sysfs", root, **env)["pairs"]
    return pair


def test_each_gid_is_explained(ctl, tmp_path):
    root = make_node(tmp_path, *APART)
    [port] = ctl.json("explain", "gid", "--sysfs", root)["ports"]
    assert (port["device"], port["port"], port["chosen"]) == ("mlx5_0", 1, 3)
    lines = ctl("explain", "gid", "--sysfs", root).stdout.splitlines()[2:]
    for line, words in zip(lines, ["lost: RoCE v1", "not routable", "lost: RoCE v1", "CHOSEN"],
                           strict=True):
        assert words in line
    [port] = ctl.json("explain", "gid", "--sysfs", root, "--subnet", "10.0.0.0/8")["ports"]
    assert port["chosen"] is None and "subnet" in port["reason"]


def test_doctor_judges_gids_and_ports(ctl, tmp_path):
    root = make_node(tmp_path, *TOGETHER)
    ctl("doctor", "--sysfs", root)
    (root / PORT / "gids/3").unlink()
    assert "fe80::1, is not routable" in ctl("doctor", "--sysfs", root, status=1).stdout
    shutil.rmtree(root / PORT / "gids")
    assert "GID table is empty" in ctl("doctor", "--sysfs", root, status=1).stdout
    write(root / PORT, state="1: DOWN")
    assert "the port is down" in ctl("doctor", "--sysfs", root, status=1).stdout


def test_two_root_complexes_of_one_socket(ctl, tmp_path):
    root = make_node(tmp_path, *APART)
    pair = only_pair(ctl, root)
    assert (pair["gpu"], pair["nic"], pair["distance"]) == ("0000:a1:00.0", "mlx5_0", "PHB")
    assert not pair["gpu_direct"] and "virtual" not in pair["remedy"]
    for command, status in (["explain", "gdr"], 0), (["doctor"], 1):
        text = ctl(*command, "--sysfs", root, status=status).stdout
        assert "from root complex pci0000:a0 to pci0000:c0, both on NUMA node 0" in text
        assert "PHB is beyond NCCL's limit, PXB" in text and "NCCL_NET_GDR_LEVEL=PHB" in text
    assert only_pair(ctl, root, NCCL_NET_GDR_LEVEL="PHB")["gpu_direct"]


def test_one_switch(ctl, tmp_path):
    pair = only_pair(ctl, make_node(tmp_path, *TOGETHER))
    assert (pair["distance"], pair["gpu_direct"], pair["remedy"]) == ("PIX", True, "")


def test_a_virtual_machine_hides_the_switches(ctl, tmp_path):
    pair = only_pair(ctl, make_node(tmp_path, *FLAT, numa=-1))
    assert pair["distance"] == "PHB" and "NCCL_TOPO_FILE" in pair["remedy"]


def test_acs_names_the_bridge_and_unreadable_is_unknown(ctl, tmp_path):
    root = make_node(tmp_path, *TOGETHER)
    set_acs(root, f"{SWITCH}/0000:12:00.0", 0x0c)
    set_acs(root, SWITCH, 0)
    (root / "devices" / SWITCH / "0000:12:04.0/config").write_bytes(bytes(64))
    assert {bridge["address"]: bridge["acs"] for bridge in only_pair(ctl, root)["bridges"]} == {
        "0000:12:00.0": "redirect", "0000:11:00.0": "off", "0000:12:04.0": "unknown"}
    for command, status in (["explain", "gdr"], 0), (["doctor"], 1):
        text = ctl(*command, "--sysfs", root, status=status).stdout
        [line] = [line for line in text.splitlines() if "ACS redirects" in line]
        assert "0000:12:00.0" in line and "ACS is unknown at 0000:12:04.0" in text


def explanations(ctl, *options):
    return [ctl.json("explain", what, *options) for what in ("gid", "gdr")]


def test_a_snapshot_explains_the_same_even_without_its_links(ctl, tmp_path):
    root, saved = make_node(tmp_path / "sys", *TOGETHER), tmp_path / "new/saved"
    set_acs(root, f"{SWITCH}/0000:12:00.0", 0x0c)
    expected = explanations(ctl, "--sysfs", root)
    assert ctl.json("snapshot", saved, "--sysfs", root)["format"] == 1
    shutil.rmtree(root)
    assert explanations(ctl, "--sysfs", saved) == expected
    (saved / "class/infiniband/mlx5_0/device").unlink()
    assert explanations(ctl, "--sysfs", saved) == expected


def test_a_snapshot_of_this_machine(ctl, tmp_path):
    ctl("snapshot", tmp_path)
    assert explanations(ctl, "--sysfs", tmp_path) == explanations(ctl)
    assert "lo 127.0.0.1/8\n" in (tmp_path / "ferry-addresses").read_text()
    assert "not empty" in ctl("snapshot", tmp_path, status=1).stderr
    assert "cannot write" in ctl("snapshot", tmp_path / "ferry-addresses", status=1).stderr


@pytest.mark.parametrize("command", ["explain gid", "explain gdr", "doctor"])
def test_a_wrong_directory(ctl, tmp_path, command):
    assert "cannot read" in ctl(*command.split(), "--sysfs", tmp_path / "no", status=1).stderr
    write(tmp_path, **{"ferry-snapshot": 2})
    assert "format 2" in ctl(*command.split(), "--sysfs", tmp_path, status=1).stderr


def test_a_device_with_no_files_is_unknown_and_plain(ctl, tmp_path):
    (tmp_path / "class/infiniband/a\x1b[2J").mkdir(parents=True)
    [port] = ctl.json("explain", "gid", "--sysfs", tmp_path)["ports"]
    assert (port["device"], port["fabric"], port["chosen"]) == ("a?[2J", "unknown", None)
    assert "a?[2J" in ctl("doctor", "--sysfs", tmp_path, status=1).stdout
