"""config, reload, drain and doctor --node, on real daemons."""

import os

import pytest

from cluster import Job, eventually
from network import Network, can_make_namespaces


def settings_of(node):
    return {setting["name"]: setting for setting in node.json("config")["settings"]}


def test_config_names_each_values_origin(cluster):
    node = cluster.add_node()
    node.config.write_text("# ours\n[peers]\ndeadline = 1min\n[engine]\nworkers = 5\n")
    settings = settings_of(node.start())
    assert {name: (settings[name]["value"], settings[name]["origin"]) for name in (
        "peers.deadline", "engine.workers", "nics.include", "log.level")} == {
        "peers.deadline": ("1min", f"{node.config}:3"), "engine.workers": ("1", "-o"),
        "nics.include": ("lo", "--loopback"), "log.level": ("info", "default")}


def test_what_needs_a_restart_is_shown_until_then(cluster):
    [node] = cluster.start(1)
    node.config.write_text("peers.deadline = 9s\nengine.chunk = 128K\n")
    assert node.json("reload") == {"ok": True, "changed": ["peers.deadline"],
                                   "restart_needed": ["engine.chunk"], "reload_error": ""}
    chunk = settings_of(node)["engine.chunk"]
    assert (chunk["value"], chunk["next_value"], chunk["needs_restart"]) == ("auto", "128K", True)
    assert "engine.chunk = 128K waits for a restart" in node.ctl("config").stdout
    assert any("engine.chunk" in warning for warning in node.json("status")["warnings"])
    node.restart()
    assert settings_of(node)["engine.chunk"]["value"] == "128K"
    assert node.json("status")["restart_needed"] == []


def test_a_failed_reload_changes_nothing_and_is_shown_until_mended(cluster):
    [node] = cluster.start(1)
    node.config.write_text("peers.deadline = 9s\nlog.levl = debug\n")
    failed = node.ctl("reload")
    assert failed.returncode == 1 and f"{node.config}:2" in failed.stderr
    assert settings_of(node)["peers.deadline"]["value"] == "30s"
    for command in "status", "config", "doctor":
        assert "the last reload failed" in node.ctl(command).stdout
    node.config.write_text("")
    assert node.ctl("reload").returncode == 0
    assert node.json("status")["reload_error"] == ""


def test_a_drains_reason_outlasts_a_restart_and_stays_text(cluster):
    [node] = cluster.start(1)
    assert node.ctl("drain", "--reason", "x" * 256).returncode != 0
    assert not node.json("status")["draining"]
    assert node.ctl("drain", "--reason", "new cable\n\x1b[2J").returncode == 0
    assert node.restart().json("status")["drain_reason"] == "new cable??[2J"
    assert "error    daemon: it is draining: new cable" in node.ctl("doctor", "--node").stdout
    node.ctl("undrain")
    assert node.restart().json("status")["drain_reason"] == ""


def test_doctor_for_the_node_ignores_the_shell(cluster):
    [node] = cluster.start(1)
    shell = os.environ | {"NCCL_NET": "Socket", "NCCL_TOPO_FILE": "/missing"}
    assert node.ctl("doctor", env=shell).returncode == 1
    checked = node.ctl("doctor", "--node", env=shell)
    assert checked.returncode == 0, checked.stdout


def test_status_is_json_with_no_daemon(cluster):
    node = cluster.add_node()
    assert node.ctl("status").returncode == 1
    status = node.json("status")
    assert not status["healthy"] and "no daemon" in status["problems"][0]


@pytest.mark.parametrize("nic, refusal", [("lo", "no other NIC"), ("mlx5_9", "no NIC called")])
def test_a_nic_that_cannot_be_drained(cluster, nic, refusal):
    [node] = cluster.start(1)
    refused = node.ctl("drain", "--nic", nic)
    assert refused.returncode == 1 and refusal in refused.stderr
    assert node.json("status")["healthy"]


class TwoRails(Network):
    def add_node(self):
        node = super().add_node()
        self.run(self.switch, f"ip link add {node.port}b type veth peer name eth1 netns "
                              f"{self.holders[-1].pid}; ip link set {node.port}b master switch up")
        self.run(node.prefix, f"ip address add 10.98.0.{len(self.nodes)}/24 dev eth1; "
                              "ip link set eth1 addrgenmode none up; "
                              "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")
        return node


def nic_of(node, name):
    return next(nic for nic in node.json("nics")["nics"] if nic["name"] == name)


def carries_on(node, name):
    before = nic_of(node, name)["bytes_sent"]
    eventually(lambda: nic_of(node, name)["bytes_sent"] > before, f"traffic on {name}")


@pytest.mark.skipif(not can_make_namespaces(), reason="needs root, to make network namespaces")
def test_a_nic_leaves_service_and_returns_under_a_job():
    with TwoRails("nics.include=eth0,eth1") as network:
        near, far = network.start(2)
        job = Job(network, [near, far])
        carries_on(near, "eth0")
        assert near.ctl("drain", "--nic", "eth0", "--reason", "new cable").returncode == 0
        for _ in "before a restart", "and after it":
            carries_on(near, "eth1")
            eventually(lambda: nic_of(near, "eth0")["connections"] == 0, "it to be idle")
            assert nic_of(near, "eth0")["drained"] and "new cable" in near.ctl("nics").stdout
            assert 'ferry_nic_drained{nic="eth0"} 1' in near.ctl("metrics").stdout
            near.restart()
        assert near.ctl("undrain", "--nic", "eth0").returncode == 0
        eventually(lambda: near.events("failback"), "the way back")
        carries_on(near, "eth0")
        assert all(rank.poll() is None for rank in job.ranks)
