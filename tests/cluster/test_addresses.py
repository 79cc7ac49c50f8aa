"""Real daemons with no settings, on nodes with unusual addresses; and settings that fit nothing."""

import pytest

from cluster import BUILD, Job, eventually
from network import Network, can_make_namespaces

needs_root = pytest.mark.skipif(not can_make_namespaces(), reason="namespaces need root")
BRIDGE = ("ip link add docker0 type veth peer name veth0; ip address add 172.17.0.1/16 dev docker0;"
          "ip link set veth0 up; ip link set docker0 up;")

# What node N runs, with O for the other, and the address that it must then give to peers.
SHAPES = {
    "ipv6_only": (BRIDGE + "ip address add fd12::N/64 dev eth0 nodad", "[fd12::N]"),
    "link_local": ("ip address add 169.254.7.N/16 dev eth0", "169.254.7.N"),
    "routed_to_the_host": ("ip address add 10.50.0.N/32 dev lo;"
                           "ip address add 10.255.0.N/30 dev eth0;"
                           "ip route add 10.50.0.O via 10.255.0.O", "10.50.0.N"),
    "behind_a_vpn": ("ip address add 10.99.0.N/24 dev eth0; ip tuntap add tun0 mode tun;"
                     "ip address add 10.8.0.2/24 dev tun0; ip link set tun0 up;"
                     "ip route add default dev tun0", "10.99.0.N"),
}


@needs_root
@pytest.mark.parametrize("shape", SHAPES)
def test_a_job_runs(shape):
    script, address = SHAPES[shape]
    with Network() as network:
        nodes = [network.add_node() for _ in range(2)]
        if "tuntap" in script and not network.run(nodes[0].prefix, "ls /dev/net/tun || true"):
            pytest.skip("needs /dev/net/tun")
        for number, node in enumerate(nodes, 1):
            own = script.replace("N", str(number)).replace("O", str(3 - number))
            network.run(node.prefix, f"ip address flush dev eth0; {own}")
            assert node.start().address() == address.replace("N", str(number)) + ":7483"
        Job(network, nodes, options=["steps=1", "brittle"]).finish()
        assert nodes[0].ctl("ping", nodes[1].address()).returncode == 0


@needs_root
def test_a_node_with_no_address_is_unhealthy():
    with Network() as network:
        node = network.add_node()
        network.run(node.prefix, "ip address flush dev eth0")
        assert "no address that other nodes can reach" in node.start().json("status")["problems"][0]


@needs_root
def test_tcp_does_not_stand_in_for_expected_rdma_nics():
    with Network("nics.backend=auto", "nics.expected=1", "gpu.mode=off") as network:
        node = network.add_node()
        own, emulator = node.prefix, BUILD / "tests/nic/emulated-nic"
        node.prefix = [*own, "env", "-u", "MALLOC_PERTURB_", emulator, "run", "ib", "--set",
                       "fail.open_device=EACCES", "--", emulator, "enter", "0", "--"]
        node.spawn()
        node.prefix = own
        status = node.start().json("status")
        assert status["fabric"] == "tcp" and "expected RDMA NICs" in status["problems"][0]


@needs_root
def test_rising_counters_are_findings_and_metrics():
    with Network("waits.window=2s") as network:
        node = network.add_node()
        counters = network.dir / "statistics"
        counters.mkdir()
        for name in "rx_crc_errors", "rx_missed_errors":
            (counters / name).write_text("7\n")
        node.prefix += ["sh", "-ec", f'mount --bind {counters} /sys/class/net/eth0/statistics; '
                                     'exec "$@"', "sh"]
        node.start()
        sample = 'ferry_nic_events_total{nic="eth0",counter="rx_crc_errors",kind="error"} 7\n'
        eventually(lambda: sample in node.ctl("metrics").stdout, "the metric")
        assert "risen" not in node.ctl("doctor").stdout
        for name in "rx_crc_errors", "rx_missed_errors":
            with open(counters / name, "r+") as file:
                file.write("9")
        eventually(lambda: node.ctl("doctor").stdout.count("risen") == 2, "the findings")
        assert "warning  nics: eth0's error counters have just risen: rx_crc_errors by 2" in \
            node.ctl("doctor").stdout


@pytest.mark.parametrize("setting", [
    "nics.exclude=mlx5_99", "nics.pkey=8001", "nics.gid_subnet=10.1.0.0/16",
    "platform.product=p9.huge", "peers.advertise=192.0.2.1", "peers.allow=10.0.0.0/8",
    "shares.users=root:2, 1001:3, no-such-user:4"])
def test_a_value_that_fits_nothing_is_reported(cluster, setting):
    cluster.settings.append(setting)
    [finding] = [each for each in cluster.start(1)[0].json("doctor")["findings"]
                 if each["level"] == "warning" and each["check"] == "daemon"]
    assert setting.split("=")[0] in finding["cause"]
