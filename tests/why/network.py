"""A cluster whose nodes each have a network namespace and a host name, on one bridge. The bridge
is in a namespace of its own, so the machine's network is not touched. It needs root."""

import subprocess
from pathlib import Path

from cluster import Cluster, end, eventually

LINE_RATE_MBIT = 1000


def can_make_namespaces():
    done = subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True)
    return done.returncode == 0


class Network(Cluster):
    def __init__(self, *settings):
        super().__init__("nics.backend=tcp", *settings)
        self.holders = []
        self.switch = self.new_namespace()
        self.run(self.switch, "ip link add switch type bridge && ip link set switch up")

    def new_namespace(self):
        """Returns the prefix of a command that runs there."""
        holder = subprocess.Popen(["unshare", "--net", "--uts", "cat"], stdin=subprocess.PIPE)
        self.holders.append(holder)
        eventually(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "cat\n", "a namespace")
        return ["nsenter", f"--target={holder.pid}", "--net", "--uts"]

    def run(self, prefix, script):
        return subprocess.run([*prefix, "sh", "-ec", script], check=True, text=True,
                              stdout=subprocess.PIPE).stdout

    def add_node(self):
        node = super().add_node()
        node.prefix, node.flags = self.new_namespace(), []
        node.ip, node.port = f"10.99.0.{len(self.nodes)}", f"port{len(self.nodes)}"
        self.run(self.switch, f"ip link add {node.port} type veth peer name eth0 netns "
                              f"{self.holders[-1].pid}; ip link set {node.port} master switch up")
        self.run(node.prefix, f"hostname {node.name}; ip address add {node.ip}/24 dev eth0; "
                              "ip link set eth0 addrgenmode none up; ip link set lo up")
        # sysfs shows the devices of the namespace that mounted it.
        node.prefix = [*node.prefix, "unshare", "--mount", "sh", "-ec",
                       'mount -t sysfs sysfs /sys; exec "$@"', "sh"]
        self.throttle(node, LINE_RATE_MBIT)
        return node

    def throttle(self, node, mbit):
        self.run(node.prefix, f"tc qdisc replace dev eth0 root tbf rate {mbit}mbit "
                              "burst 32kb latency 50ms")

    def plug(self, node, is_in):
        """The cable stays up, as when a switch further on fails."""
        self.run(self.switch, f"ip link set {node.port} {'master switch' if is_in else 'nomaster'}")

    def route(self, one, other, works):
        for here, there in (one, other), (other, one):
            self.run(here.prefix, f"ip neighbour delete {there.ip} dev eth0" if works else
                     f"ip neighbour replace {there.ip} lladdr 02:00:00:00:00:01 dev eth0")

    def bytes_sent(self):
        lines = self.run(self.switch, "grep port /proc/net/dev").splitlines()
        return sum(int(line.split(":")[1].split()[0]) for line in lines)

    def __exit__(self, *failure):
        try:
            super().__exit__(*failure)
        finally:
            for holder in self.holders:
                end(holder)
