"""A cluster with two rails, each a bridge with a subnet of its own, and faults to plant in it."""

from cluster import KEY
from network import Network


class Rails(Network):
    def __init__(self, mbit):
        """Every NIC is held to `mbit`, so that the links and not the cores set the speed."""
        super().__init__("nics.include=rail0,rail1")
        self.mbit = mbit
        self.run(self.switch, "for r in 0 1; do ip link add rail$r type bridge; "
                              "ip link set rail$r up; done")

    def add_node(self):
        node = super().add_node()
        node.number = len(self.nodes)
        node.write_keys(KEY)
        for rail in 0, 1:
            self.run(self.switch, f"ip link add r{rail}{node.port} type veth peer name rail{rail} "
                                  f"netns {self.holders[-1].pid}")
            self.cable(node, rail, rail)
            self.limit(node, rail, self.mbit)
        self.run(node.prefix, "ip route add default via 10.99.0.254")
        return node

    def cable(self, node, nic, rail):
        self.run(self.switch, f"ip link set r{nic}{node.port} master rail{rail} up")
        self.run(node.prefix, f"ip address flush dev rail{nic}; "
                              f"ip address add 10.10{rail}.0.{node.number}/24 dev rail{nic}; "
                              f"ip link set rail{nic} addrgenmode none up || true")

    def limit(self, node, nic, mbit):
        self.run(node.prefix, f"tc qdisc replace dev rail{nic} root tbf rate {mbit}mbit "
                              "burst 16kb latency 200ms")

    def pin_neighbours(self):
        """The kernel's table of learned ones is for all namespaces together, and too small."""
        entries = []
        for node in self.nodes:
            for line in self.run(node.prefix, "ip -brief link").splitlines():
                name, _, mac = line.split()[:3]
                address = self.run(node.prefix, f"ip -brief -4 address show {name.split('@')[0]}")
                entries.append((node, name.split("@")[0], address.split()[2].split("/")[0], mac))
        for node in self.nodes:
            own = {ip.rsplit(".", 1)[0]: name for of, name, ip, _ in entries if of is node}
            batch = "".join(
                f"neighbour replace {ip} lladdr {mac} dev {own[ip.rsplit('.', 1)[0]]}\n"
                for of, name, ip, mac in entries if of is not node and name != "lo")
            self.run(node.prefix, f"ip -batch - <<END\n{batch}END")

    def plant_faults(self, slow, cut, swapped, other_class):
        """Returns the findings that a check must have, as from findings_of."""
        self.limit(slow, 1, self.mbit / 2)
        swapped.stop()
        self.cable(swapped, 0, 1)
        self.cable(swapped, 1, 0)
        swapped.start()
        other_class.restart("nics.traffic_class=106")
        self.pin_neighbours()
        for here, there in cut, cut[::-1]:
            self.run(here.prefix, f"ip neighbour replace 10.100.0.{there.number} "
                                  "lladdr 02:00:00:00:00:01 dev rail0")
        return {("slow", "nic", frozenset([(slow.ip, "rail1")])),
                ("failed", "pair", frozenset((node.ip, "rail0") for node in cut)),
                ("swapped", "node", frozenset([(swapped.ip, "")])),
                ("differs", "node", frozenset([(other_class.ip, "")]))}

    def hosts(self):
        return f"10.99.0.[1-{len(self.nodes)}]"


def findings_of(answer):
    return {(each["kind"], each["blames"],
             frozenset(end for end in [(each["host"], each["nic"]),
                                       (each["other_host"], each["other_nic"])] if end[0]))
            for each in answer["findings"]}
