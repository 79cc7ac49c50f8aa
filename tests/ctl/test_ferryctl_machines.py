"""The NICs, addresses and GPUDirect verdict on each kind of machine, and doctor's remedies."""

import json
import re

import machines
import pytest
from machines import Machine, link, pcie, write


def numbered(prefix, first, count):
    return [f"{prefix}{first + i}" for i in range(count)]


# The fabric, the NICs in order, the address for peers, and each GPU's distance from its nearest
# NIC, with a star if it gets GPUDirect.
MACHINES = {
    "dgx_h100": ("infiniband", numbered("mlx5_", 0, 8), "10.0.0.5", "PIX*"),
    "hgx_b200": ("roce", ["mlx5_4", "mlx5_5"], "10.0.0.5", "PIX*"),
    "hgx_b200_without_root": ("roce", ["mlx5_4", "mlx5_5"], "10.0.0.5", "PIX*"),
    "gh200": ("infiniband", ["mlx5_0"], "10.0.0.5", "P2C*"),
    "gb200_with_connectx8": ("infiniband", numbered("mlx5_", 0, 4), "10.0.0.5", "P2C*"),
    "dgx_spark": ("roce", ["rocep0", "rocep1"], "169.254.7.1", "PHB"),
    "aws_p4d": ("efa", numbered("rdmap", 0, 4), "10.0.0.5", "PIX*"),
    "aws_p5": ("efa", numbered("rdmap", 0, 32), "10.0.0.5", "PIX*"),
    "azure_ndv4": ("infiniband", numbered("mlx5_ib", 0, 8), "10.0.0.5", "PIX*"),
    "azure_ndv5": ("infiniband", numbered("mlx5_ib", 0, 8), "10.0.0.5", "PIX*"),
    "sriov_host": ("infiniband", ["mlx5_0", "mlx5_1"], "10.0.0.5", "PIX*"),
    "sriov_host_with_addresses_on_functions": ("roce", ["mlx5_1"], "10.0.0.5", "PIX*"),
    "sriov_guest": ("roce", ["mlx5_0", "mlx5_1"], "10.0.0.5", "PHB"),
    "bonded_roce": ("roce", ["mlx5_bond_0"], "10.0.0.5", "PIX*"),
    "ipv6_only": ("tcp", ["eth0"], "fd12::10", None),
    "routed_to_the_host": ("tcp", ["lo"], "10.0.0.5", None),
    "behind_a_vpn": ("tcp", ["eth0"], "10.0.0.5", None),
    "with_a_bmc_and_a_service_address": ("tcp", ["eth0"], "10.0.0.5", None),
}
NEAREST_FIRST = ["PIX", "PXB", "P2C", "PHB", "SYS"]


def make(root, name):
    machine = Machine(root)
    getattr(machines, name)(machine)
    return machine


def doctor(ctl, root, **env):
    with ctl.start("--json", "doctor", "--sysfs", root, **env) as process:
        return json.loads(process.communicate(timeout=60)[0])["findings"]


def troubles(ctl, root, **env):
    return [each for each in doctor(ctl, root, **env) if each["level"] in ("warning", "error")]


def judge(ctl, root):
    causes = "\n".join(each["cause"] for each in doctor(ctl, root))
    nics = re.findall(r"^(\S+) can be used \((\w+), (\S+)\)", causes, re.MULTILINE)
    nearest = {}
    for pair in sorted(ctl.json("explain", "gdr", "--sysfs", root)["pairs"],
                       key=lambda pair: NEAREST_FIRST.index(pair["distance"])):
        if pair["nic"] in [name for name, _, _ in nics]:
            nearest.setdefault(pair["gpu"], pair["distance"] + "*" * pair["gpu_direct"])
    return nics, re.search(r"told to dial (\S+)", causes)[1], set(nearest.values())


@pytest.mark.parametrize("name", MACHINES)
def test_it_is_judged_rightly_with_no_settings(ctl, tmp_path, name):
    fabric, names, address, distance = MACHINES[name]
    root = make(tmp_path / "sys", name).root
    nics, told, distances = verdict = judge(ctl, root)
    assert [(nic, kind) for nic, kind, _ in nics] == [(nic, fabric) for nic in names]
    assert (told, distances) == (address, {distance} - {None})
    if fabric == "tcp":
        assert nics[0][2] == address
    expected = (["would go over TCP"] if fabric == "tcp" else
                ["GPUDirect is off"] if name == "sriov_guest" else [])
    found = [each["cause"] for each in troubles(ctl, root)]
    assert len(found) == len(expected) and all(map(str.__contains__, found, expected)), found

    ctl("snapshot", tmp_path / "saved", "--sysfs", root)
    assert judge(ctl, tmp_path / "saved") == verdict


def test_each_gpu_gets_its_own_rails(ctl, tmp_path):
    pairs = ctl.json("explain", "gdr", "--sysfs", make(tmp_path, "azure_ndv4").root)["pairs"]
    assert [pair["nic"] for pair in pairs if pair["gpu_direct"]] == [
        f"mlx5_ib{gpu // 2 * 2 + nic}" for gpu in range(8) for nic in (0, 1)]


@pytest.mark.parametrize("name, env", [
    ("sriov_guest", {}), ("gh200", {"NCCL_NET_GDR_C2C": "0"}),
    ("gh200", {"NCCL_NET_GDR_LEVEL": "PXB"}), ("dgx_h100", {"NCCL_NET_GDR_LEVEL": "LOC"})])
def test_following_the_remedy_turns_gpudirect_on(ctl, tmp_path, name, env):
    root = make(tmp_path, name).root
    finding = troubles(ctl, root, **env)[0]
    variable, value = re.search(r"(NCCL_\w+)=(\w+)", finding["remedy"]).groups()
    assert "GPUDirect is off" in finding["cause"]
    assert troubles(ctl, root, **env | {variable: value}) == []


def test_the_topology_file_is_the_jobs(ctl, tmp_path):
    root = make(tmp_path / "sys", "azure_ndv4").root
    file = (root / "ferry-topology.xml").rename(tmp_path / "ndv4.xml")
    assert "set NCCL_TOPO_FILE" in troubles(ctl, root)[0]["remedy"]
    assert troubles(ctl, root, NCCL_TOPO_FILE=str(file)) == []
    file.write_bytes(b"<!-- NDv4 -->\r\n" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert troubles(ctl, root, NCCL_TOPO_FILE=str(file)) == []
    missing = troubles(ctl, root, NCCL_TOPO_FILE=str(tmp_path / "none.xml"))[0]
    assert missing["level"] == "error" and "none.xml: No such file" in missing["cause"]


@pytest.mark.parametrize("text, words", [
    (b'<system version="1">\n<cpu numaid="0">\n</system>', "bad.xml:3:3: mismatched tag"),
    (b'<system version="1">\n <cpu numaid="0"><pci busid="3b:00.0"/></cpu></system>',
     "bad.xml:2:"), (b"<graphs/>", "must be <system>"), (b"<system/>", 'version="1"'),
    (b'<system version="1"><cpu/></system>', "numaid"), (b"", "bad.xml:1:1: no element"),
    (b'<?xml version="1.0"?>\n<system version="1"/>', "bad.xml:1: NCCL cannot read"),
    (b'\xef\xbb\xbf<system version="1"/>', "byte order mark"),
    (b'<system version="1">\n\t<cpu numaid="0"/>\n</system>', "bad.xml:2: NCCL cannot read"),
    ('<system version="1"/>'.encode("utf-16"), "UTF-8"), (b" " * (2 << 20), "over 1 MiB"),
    (b'<system version="1">' + b"<a>" * 99, "nested")], ids=lambda value: str(value)[:24])
def test_a_bad_topology_file_is_an_error_that_names_the_place(ctl, tmp_path, text, words):
    root = make(tmp_path / "sys", "gh200").root
    (tmp_path / "bad.xml").write_bytes(text)
    env = {"NCCL_TOPO_FILE": str(tmp_path / "bad.xml")}
    assert words in ctl("explain", "gdr", "--sysfs", root, status=1, **env).stderr
    assert words in troubles(ctl, root, **env)[0]["cause"]


def test_two_switches_that_are_cabled_together(ctl, tmp_path):
    machine = Machine(tmp_path)
    gpu, nic = machine.gpu(machine.switch(0)(), machines.H100), machine.switch(0)()
    machine.nic("mlx5_0", nic, 400)
    link(tmp_path / "kernel/pci_switch_link/virtual_switch_links" / nic.parent.name /
         gpu.parents[1].name, gpu.parents[1])
    [pair] = ctl.json("explain", "gdr", "--sysfs", tmp_path)["pairs"]
    assert (pair["distance"], pair["gpu_direct"]) == ("PXB", True)


@pytest.mark.parametrize("place, state, words", [
    (0, pcie(8, 32.0, 16), "mlx5_3, runs x8 at 32 GT/s, but could run x16"),
    (0, pcie(16, 8.0, 16, 32.0), "runs x16 at 8 GT/s, but could run x16 at 32"),
    (2, pcie(4, 32.0, 16), "a switch above mlx5_3, runs x4")])
def test_a_narrow_or_slow_link_is_named_once(ctl, tmp_path, place, state, words):
    machine = make(tmp_path, "dgx_h100")
    function = machine.functions["mlx5_3"]
    write([function, *function.parents][place], **state)
    [finding] = troubles(ctl, tmp_path)
    assert words in finding["cause"]


def test_a_slot_matters_only_if_it_holds_the_port_back(ctl, tmp_path):
    machine = make(tmp_path, "bonded_roce")
    function = machine.functions["mlx5_bond_0"]
    write(function.parent, **pcie(16, 16.0))
    write(function, **pcie(16, 16.0, 16, 32.0))
    assert troubles(ctl, tmp_path) == []
    write(tmp_path / "class/infiniband/mlx5_bond_0/ports/1", rate="400 Gb/sec")
    assert "too little for its port's 400" in troubles(ctl, tmp_path)[0]["cause"]


def test_a_nic_that_is_slower_than_its_fellows(ctl, tmp_path):
    write(make(tmp_path, "dgx_h100").root / "class/infiniband/mlx5_6/ports/1", rate="200 Gb/sec")
    [finding] = troubles(ctl, tmp_path)
    assert finding["cause"].startswith("mlx5_6 runs at 200")
