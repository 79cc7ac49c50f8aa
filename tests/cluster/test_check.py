"""`ferryctl check` between real daemons."""

import signal
import subprocess

import pytest

from cluster import BUILD, KEY, Job, end, eventually
from network import can_make_namespaces
from rails import Rails, findings_of

needs_root = pytest.mark.skipif(not can_make_namespaces(), reason="namespaces need root")


def hosts_of(nodes):
    return ",".join(node.address() for node in nodes)


def other_than_speed(answer):
    """Where the cores set the speed, any link may be the slow one."""
    return [each for each in answer["findings"] if each["kind"] != "slow"]


@needs_root
def test_it_names_exactly_the_faults():
    with Rails(8) as cluster:
        nodes = cluster.start(6)
        expected = cluster.plant_faults(nodes[1], (nodes[2], nodes[5]), nodes[3], nodes[4])
        answer = nodes[0].json("check", cluster.hosts())
        assert findings_of(answer) == expected
        assert (answer["links_pinged"], answer["ok"]) == (30, False)
        assert all(nic["round_trip_ns"] for host in answer["hosts"] for nic in host["nics"])

        # A job finds the swapped node's NICs by their subnets too.
        Job(cluster, [nodes[0], nodes[3]], options=["steps=1"]).finish()
        peers = eventually(lambda: nodes[3].json("conns", "--since", "1h")["connections"], "it")
        assert {each["nics"][0] for each in peers if each["direction"] == "receive"} == {"rail1"}


@needs_root
@pytest.mark.parametrize("machine", ["ib-rails", "p4d"])
def test_it_runs_on_emulated_nics(cluster, machine):
    emulator = BUILD / "tests/nic/emulated-nic"
    fabric = subprocess.Popen(
        [emulator, "run", machine, "--", "sh", "-c", "echo $EMULATED_NIC; cat"],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    try:
        place = fabric.stdout.readline().strip()
        for number in 0, 1:
            node = cluster.add_node()
            node.write_keys(KEY)
            node.flags = ["-opeers.listen=127.0.0.1:0", "-ogpu.mode=off"]
            node.prefix = ["env", "-u", "MALLOC_PERTURB_", f"EMULATED_NIC={place}", emulator,
                           "enter", str(number), "--"]
            node.spawn()
            node.prefix = []
        nodes = [node.start() for node in cluster.nodes]
        answer = nodes[0].json("check", hosts_of(nodes))
        rails = nodes[0].json("status")["nics_usable"]
        assert other_than_speed(answer) == [] and answer["links_measured"] == rails > 1
        for node in nodes:
            node.stop()
        fabric.communicate(timeout=60)
        assert fabric.returncode == 0, "the emulated NIC saw a violation"
    finally:
        if fabric.returncode is None:
            end(fabric)


def test_hosts_that_do_not_answer_do_not_stop_the_rest(cluster):
    nodes = cluster.start(5, KEY)
    hosts = hosts_of(nodes).split(",")
    nodes[2].stop()
    nodes[3].write_keys(KEY[::-1])
    nodes[3].reload()
    nodes[4].ctl("drain")
    done = nodes[0].ctl("check", "--all-pairs", ",".join(hosts))
    assert done.returncode == 1 and "round 3 of 3" in done.stderr
    lines = [line for line in done.stdout.splitlines() if line.startswith("unreachable")]
    assert sorted(line.split()[2] for line in lines) == sorted(f"{host}:" for host in hosts[2:4])
    assert "refused" in "".join(lines) and "this node's key" in "".join(lines)
    assert "3 of 5 nodes tested" in done.stdout and "XX" in done.stdout
    eventually(lambda: not nodes[4].json("jobs", "--since", "1h")["jobs"], "the gauge to go")
    assert nodes[4].events("error") == []


def test_min_gbps_and_the_exit_status(cluster):
    nodes = cluster.start(2, KEY)
    nodes[1].restart("peers.deadline=0.5min")
    assert nodes[0].ctl("check", hosts_of(nodes), "--min-gbps", "0.001").returncode == 0
    [finding] = nodes[0].json("check", hosts_of(nodes), "--min-gbps", "9999")["findings"]
    assert (finding["kind"], finding["blames"]) == ("slow", "pair")


def test_it_yields_to_a_job(cluster):
    nodes = cluster.start(2, KEY)
    job = Job(cluster, nodes)
    answer = nodes[0].json("check", hosts_of(nodes))
    assert (answer["ok"], answer["links_pinged"], answer["links_measured"]) == (True, 1, 0)
    assert any(host["busy"] for host in answer["hosts"])
    assert all(process.poll() is None for process in job.ranks)


def test_a_check_that_is_interrupted_leaves_nothing(cluster):
    nodes = cluster.start(2, KEY)
    check = subprocess.Popen([BUILD / "client/ctl/ferryctl", "--runtime-dir", nodes[0].dir, "check",
                              hosts_of(nodes)], stderr=subprocess.PIPE, text=True)
    assert any("measuring" in line for line in check.stderr)
    check.send_signal(signal.SIGINT)
    check.communicate()
    for node in nodes:
        eventually(lambda: node.json("status")["jobs"] == 0, "the gauge to go")


def test_without_a_key_it_says_how_to_make_one(cluster):
    nodes = cluster.start(2)
    done = nodes[0].ctl("check", hosts_of(nodes))
    assert done.returncode == 1 and "/dev/urandom" in done.stderr and "key_file" in done.stderr


def names_in(node, hosts):
    return [host["host"] for host in node.json("check", hosts)["hosts"]]


def test_hosts_are_read_as_people_write_them(cluster, tmp_path):
    [node] = cluster.start(1, KEY)
    assert names_in(node, "127.0.0.[8-9]:[01-02,7],[::1]:3,127.0.0.9:7") == [
        *(f"127.0.0.{host}:{port}" for host in (8, 9) for port in ("01", "02", "7")), "[::1]:3"]
    text = "# rack 1\r\n127.0.0.1:1 slots=8\r\n\r\n  127.0.0.1:[2-3], 127.0.0.1:4\t# spare"
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        (tmp_path / "hosts").write_bytes(text.encode(encoding))
        assert names_in(node, tmp_path / "hosts") == [f"127.0.0.1:{port}" for port in range(1, 5)]


@pytest.mark.parametrize("hosts, words", [
    ("node[5-1]", "rising range"), ("node[1-", "do not pair"), ("node1]", "do not pair"),
    ("node[]", "not a number"), ("node[a-c]", "not a number"), ("node1", "at least two"),
    ("n[1-999999][1-999999]", "more than 16384"), ("./absent", "No such file")])
def test_a_bad_list_of_hosts(cluster, hosts, words):
    done = cluster.add_node().ctl("check", hosts)
    assert done.returncode == 2 and words in done.stderr
