"""Copies of /sys for real kinds of machine. They are invented from the makers' public descriptions:
the shapes are theirs, and the addresses are not."""

import os

H100, B200, A100, GH200, GB200, GB10 = 0x2330, 0x2901, 0x20b0, 0x2342, 0x2941, 0x2e12
SWITCH, GPU, NIC = "0x060400", "0x030200", "0x020700"


def write(directory, **files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(f"{text}\n")


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def pcie(width, speed, best_width=None, best_speed=None):
    return {"current_link_width": width, "current_link_speed": f"{speed} GT/s PCIe",
            "max_link_width": best_width or width,
            "max_link_speed": f"{best_speed or speed} GT/s PCIe"}


class Machine:
    def __init__(self, root):
        self.root, self.buses, self.functions = root, 0, {}
        self.interface("lo", "127.0.0.1/8", flags="0x9", type=772)

    def function(self, parent, kind, number=0, bus=None, **files):
        self.buses += bus is None
        path = parent / f"{bus or f'0000:{self.buses:02x}:00'}.{number}"
        numa = (parent / "numa_node").read_text().strip()
        write(path, numa_node=numa, **{"class": kind} | pcie(16, 32.0) | files)
        return path

    def root_complex(self, numa):
        self.buses += 1
        path = self.root / f"devices/pci0000:{self.buses:02x}"
        write(path, numa_node=numa)
        return path

    def slot(self, numa):
        return self.function(self.root_complex(numa), SWITCH)

    def switch(self, numa):
        """Returns a function that gives a new port of it."""
        upstream = self.function(self.slot(numa), SWITCH)
        return lambda: self.function(upstream, SWITCH)

    def gpu(self, parent, device, **options):
        # An idle GPU has slowed its link.
        return self.function(parent, GPU, vendor="0x10de", device=hex(device),
                             **pcie(16, 2.5, 16, 32.0), **options)

    def interface(self, name, *addresses, default=False, **files):
        write(self.root / "class/net" / name, operstate="up", **files)
        with open(self.root / "ferry-addresses", "a") as file:
            file.writelines(f"{name} {address}\n" for address in addresses)
        if default:
            with open(self.root / "ferry-default-routes", "a") as file:
                file.write(f"{name}\n")

    def port(self, name, function, gbps, address=None, interface=None, state="4: ACTIVE"):
        """RoCE if it has an interface, and otherwise InfiniBand or EFA."""
        device = self.root / "class/infiniband" / name
        self.functions[name] = function
        link(device / "device", function)
        write(device, node_guid=f"0000:0000:0000:{len(self.functions):04x}")
        port = device / "ports/1"
        write(port, link_layer="Ethernet" if interface else "InfiniBand", state=state,
              rate=f"{gbps} Gb/sec")
        gids = [f"fe80::{len(self.functions)}"]
        if address:
            gids.append(("" if ":" in address else "::ffff:") + address.split("/")[0])
        if interface:
            self.interface(interface, *[address] * bool(address))
        for slot, gid in enumerate(gids):
            write(port / "gids", **{str(slot): gid})
            write(port / "gid_attrs/types", **{str(slot): "RoCE v2"})
            write(port / "gid_attrs/ndevs", **{str(slot): interface or ""})

    def nic(self, name, parent, gbps, *arguments, vendor="0x15b3", **options):
        function = self.function(parent, NIC, vendor=vendor, **options)
        self.port(name, function, gbps, *arguments)
        return function

    def sibling(self, function, number, **files):
        return self.function(function.parent, NIC, number, function.name[:-2], **files)

    def virtual_function(self, parent, number):
        function = self.sibling(parent, number)
        link(function / "physfn", parent)
        return function


def eight_on_switches(machine, gpu, first_nic, gbps, roce):
    for i in range(8):
        port = machine.switch(i // 4)
        machine.gpu(port(), gpu)
        machine.nic(f"mlx5_{first_nic + i}", port(), gbps,
                    *[f"10.{100 + i}.0.5/24", f"rail{i}"] * roce)


def dgx_h100(machine):
    eight_on_switches(machine, H100, 0, 400, False)
    for i in 0, 1:
        machine.nic(f"mlx5_{8 + i}", machine.slot(i), 200, f"10.5.{i}.5/24", f"storage{i}")
    machine.interface("eno3", "10.0.0.5/24", default=True)
    machine.interface("docker0", "172.17.0.1/16")


def nvswitch_bridge(machine, is_readable):
    first = machine.function(machine.slot(0), NIC)
    for number in range(4):
        function = machine.sibling(first, number)
        if is_readable:
            write(function, vpd="PN MCX75 " + "SMDL=SW_MNG" * (number < 2))
        machine.port(f"mlx5_{number}", function, 100)


def hgx_b200(machine, is_readable=True):
    nvswitch_bridge(machine, is_readable)
    for i in 0, 1:
        port = machine.switch(i)
        for _ in range(4):
            machine.gpu(port(), B200)
        machine.nic(f"mlx5_{4 + i}", port(), 200, f"10.10{i}.0.5/24", f"rail{i}")
    machine.interface("eno1", "10.0.0.5/24", default=True)


def hgx_b200_without_root(machine):
    hgx_b200(machine, False)


def gh200(machine):
    machine.gpu(machine.slot(0), GH200)
    machine.nic("mlx5_0", machine.slot(0), 400)
    machine.interface("enP1s3", "10.0.0.5/24", default=True)


def gb200_with_connectx8(machine):
    for i in range(4):
        machine.gpu(machine.slot(i // 2), GB200)
        machine.nic(f"mlx5_{i}", machine.switch(i // 2)(), 800, **pcie(16, 64.0))
    machine.nic("mlx5_4", machine.slot(0), 200, "10.0.0.5/24", "north0")


def dgx_spark(machine):
    machine.gpu(machine.slot(-1), GB10)
    for i in 0, 1:
        machine.nic(f"rocep{i}", machine.slot(-1), 200, f"169.254.7.{i + 1}/16", f"enp{i}",
                    **pcie(4, 32.0))


def flat_vm(machine, gpu, count, make_nic):
    """Returns the addresses of the GPUs, and of their NICs."""
    bus = machine.root_complex(-1)
    machine.interface("eth0", "10.0.0.5/24", default=True)
    return ([machine.gpu(bus, gpu).name for _ in range(8)],
            [make_nic(i, bus).name for i in range(count)])


def describe(machine, gpus, nics, switches):
    """As the provider's topology file does."""
    text = '<system version="1">\n'
    for switch in range(switches):
        if switch % (switches // 2) == 0:
            text += f'  <cpu numaid="{switch * 2 // switches}">\n'
        text += f'    <pci busid="ffff:ff:0{switch}.0" class="0x060400">\n'
        for devices in gpus, nics:
            each = len(devices) // switches
            text += "".join(f'      <pci busid="{address}"/>\n'
                            for address in devices[switch * each:(switch + 1) * each])
        text += "    </pci>\n" + "  </cpu>\n" * ((switch + 1) % (switches // 2) == 0)
    (machine.root / "ferry-topology.xml").write_text(text + "</system>\n")


def aws_p4d(machine):
    describe(machine, *flat_vm(machine, A100, 4, lambda i, bus: machine.nic(
        f"rdmap{i}", bus, 100, vendor="0x1d0f")), 4)


def aws_p5(machine):
    for i in range(8):
        port = machine.switch(i // 4)
        machine.gpu(port(), H100)
        for j in range(4):
            machine.nic(f"rdmap{4 * i + j}", port(), 100, vendor="0x1d0f")
    machine.interface("ens5", "10.0.0.5/20", default=True)


def azure(machine, gpu, gbps, switches):
    describe(machine, *flat_vm(machine, gpu, 8, lambda i, bus: machine.nic(
        f"mlx5_ib{i}", bus, gbps)), switches)
    machine.nic("mlx5_an0", machine.root_complex(-1), 100, None, "enP1s1")


def azure_ndv4(machine):
    azure(machine, A100, 200, 4)


def azure_ndv5(machine):
    azure(machine, H100, 400, 8)


def sriov_host(machine):
    port = machine.switch(0)
    machine.gpu(port(), A100)
    for i in 0, 1:
        machine.nic(f"mlx5_{i}", port(), 200)
    parent = machine.nic("mlx5_2", machine.slot(0), 100, "10.0.0.5/24", "eth0")
    for i in range(4):
        machine.port(f"mlx5_{3 + i}", machine.virtual_function(parent, 2 + i), 100,
                     f"10.7.0.{i + 1}/24", f"eth0v{i}")


def sriov_host_with_addresses_on_functions(machine):
    port = machine.switch(0)
    machine.gpu(port(), H100)
    parent = machine.nic("mlx5_0", port(), 400, None, "rail0")
    for i in 0, 1:
        machine.port(f"mlx5_{1 + i}", machine.virtual_function(parent, 2 + i), 400,
                     f"10.7.0.{i + 1}/24", f"rail0v{i}")
    machine.interface("eno1", "10.0.0.5/24", default=True)


def sriov_guest(machine):
    bus = machine.root_complex(-1)
    machine.gpu(bus, A100)
    for i in 0, 1:
        machine.nic(f"mlx5_{i}", bus, 100, f"10.7.{i}.9/24", f"ens{i}")
    machine.interface("ens3", "10.0.0.5/24", default=True)


def bonded_roce(machine):
    port = machine.switch(0)
    machine.gpu(port(), H100)
    machine.nic("mlx5_bond_0", port(), 200, "10.0.0.5/24", "bond0")
    for member in "ens1f0", "ens1f1":
        machine.interface(member)


def ipv6_only(machine):
    machine.interface("eth0", "fe80::1/64", "fd12::10/64", default=True)
    machine.interface("docker0", "172.17.0.1/16")


def routed_to_the_host(machine):
    machine.interface("lo", "10.0.0.5/32")
    machine.interface("uplink0", "fe80::1/64", "10.255.0.1/31", default=True)
    machine.interface("uplink1", "fe80::2/64", default=True)


def behind_a_vpn(machine):
    machine.interface("wg0", "10.66.0.2/32", default=True, type=65534, flags="0x91")
    machine.interface("tailscale0", "100.64.0.7/32", type=65534, tun_flags="0x1001")
    machine.interface("eth0", "10.0.0.5/24")


def with_a_bmc_and_a_service_address(machine):
    machine.interface("lo", "10.96.0.10/32", "169.254.20.10/32")
    machine.interface("enx0", "192.168.31.2/24")
    write(machine.root / "class/net/enx0/device", uevent="DEVTYPE=usb_interface")
    machine.interface("idrac", "169.254.1.2/24")
    machine.interface("eth0", "10.0.0.5/24")
