"""What operators, users, jobs and peers are told of a job that waits."""

import importlib
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import Job, end, eventually

NOBODY = 65534


def verdict_on(job, node, name):
    return eventually(lambda: (answer := job.why(node))["verdict"] == name and answer, name)


def connections_with_traffic(node):
    def carrying():
        found = [each for each in node.json("conns")["connections"] if each["messages"]]
        return {each["direction"] for each in found} == {"send", "receive"} and found

    return eventually(carrying, "traffic")


def test_both_ends_know_the_names(cluster):
    nodes = cluster.start(2)
    job = Job(cluster, nodes, env={"SLURM_JOB_ID": "812", "POD_NAME": "train-7"})
    for rank, node in enumerate(nodes):
        for connection in connections_with_traffic(node):
            assert connection["communicator"] in ("abc0000000000100", "abc0000000000101")
            assert (connection["rank"], connection["peer_rank"]) == (rank, 1 - rank)
            peer = connection["peer_process"]
            assert (peer["host"], peer["pid"], peer["slurm_job"], peer["pod"]) == (
                socket.gethostname(), job.ranks[1 - rank].pid, "812", "train-7")
    for name in "812", "slurm:812", "train-7", job.tag, "1":
        assert len(nodes[0].json("jobs", "--job", name)["jobs"]) == 1
    assert nodes[0].json("jobs", "--job", "slurm:1")["jobs"] == []
    assert "there is no job" in nodes[0].ctl("why", "--job", "813").stderr


def test_under_pxn_the_rank_is_the_one_whose_data_it_is(cluster):
    nodes = cluster.start(2)
    Job(cluster, nodes, options=["proxy"])
    ranks = {(each["direction"], each["rank"], each["peer_rank"])
             for each in connections_with_traffic(nodes[1])}
    assert ranks == {("send", 101, 0), ("receive", 1, 100)}


def test_on_old_nccl_the_launcher_gives_the_ranks(cluster):
    nodes = cluster.start(2)
    Job(cluster, nodes, options=["old"])
    assert {(each["communicator"], each["rank"], each["peer_rank"])
            for each in connections_with_traffic(nodes[1])} == {("", 1, 0)}


def test_a_stall_is_told_once_without_asking_and_fails_nothing(cluster):
    cluster.settings.append("waits.stall=1s")
    nodes = cluster.start(3)
    job = Job(cluster, nodes, env={"SLURM_JOB_ID": "812"})
    connections_with_traffic(nodes[0])
    # Between collectives: had it posted its receives, rank 0 would not be waiting to send to it.
    job.order(1, "stop")
    blame = f"rank 1 ({socket.gethostname()}, pid {job.ranks[1].pid}) is stopped"
    for node in nodes:
        eventually(lambda: node.events("stall"), "the event")
        metrics = node.ctl("metrics").stdout
        assert "\nferry_jobs_stalled 1\n" in metrics and "\nferry_stalls_total 1\n" in metrics
    verdict_on(job, nodes[0], "stopped")
    assert blame in nodes[2].ctl("doctor").stdout
    assert eventually(lambda: "(job 1, user" in nodes[0].log.read_text(), "the log")
    assert f"tag {job.tag}, Slurm job 812)" in nodes[0].log.read_text()

    why, conns = nodes[0].ctl("why"), nodes[0].ctl("conns")
    assert (why.returncode, conns.returncode) == (1, 1)
    assert blame in why.stdout and "the peer's job: stopped" in conns.stdout
    assert nodes[0].json("conns")["findings"][0]["culprit"]["pid"] == job.ranks[1].pid
    assert "the peer's job" not in nodes[1].ctl("conns").stdout
    assert "this node's job" in nodes[1].ctl("conns").stdout

    def told(rank):
        return job.log(rank).count("ferry: this job is waiting")

    eventually(lambda: told(0) and told(2), "the notices")
    assert told(0) == told(2) == len(nodes[0].events("stall")) == 1
    job.ranks[1].send_signal(signal.SIGCONT)
    for node in nodes:
        eventually(lambda: node.events("stall_over"), "the end of the stall")
    assert all(process.poll() is None for process in job.ranks)
    assert eventually(lambda: nodes[0].ctl("why").returncode == 0, "a clean verdict")


def test_a_new_stall_outweighs_the_time_before_it(cluster):
    cluster.settings += ["waits.stall=1s", "waits.window=1h"]
    nodes = cluster.start(2)
    job = Job(cluster, nodes)
    connections_with_traffic(nodes[0])
    job.order(1, "skip")
    verdict_on(job, nodes[0], "not_called")
    assert "peer" in {each["held_up_by"] for each in nodes[0].json("conns")["connections"]}


def test_the_ranks_of_one_node_get_one_verdict(cluster):
    near, far = cluster.start(2)
    job = Job(cluster, [near, near, far, far])
    job.order(3, "skip")
    answer = verdict_on(job, near, "not_called")
    assert (answer["culprit"]["rank"], answer["processes"], answer["nodes"]) == (3, 4, 2)
    assert len(answer["jobs"]) == 2 and answer["others"] == []


def test_sends_and_receives_in_a_circle_blame_no_one(cluster):
    nodes = cluster.start(3)
    answer = verdict_on(Job(cluster, nodes, "deadlock"), nodes[1], "circle")
    assert answer["culprit"] is None and len(answer["evidence"]) == 3


def test_it_says_when_it_does_not_know(cluster):
    nodes = cluster.start(3)
    job = Job(cluster, nodes, "deadlock", options=["old"])
    assert verdict_on(job, nodes[1], "unknown")["culprit"] is None
    assert nodes[1].ctl("why").returncode == 1


def test_a_dead_daemon_is_named_and_is_a_finding_of_doctor(cluster):
    nodes = cluster.start(3)
    job = Job(cluster, nodes)
    address = nodes[2].json("status")["peer_address"]
    nodes[2].kill()
    answer = verdict_on(job, nodes[0], "daemon")
    assert answer["silent"] == [answer["culprit"]["address"]] == [address]
    assert "recovering from a fault" in nodes[0].ctl("doctor").stdout
    nodes[2].start()
    eventually(lambda: nodes[0].events("recovery"), "the recovery")


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="the kernel keeps no count")
def test_a_daemon_knows_that_it_gets_no_core(cluster):
    nodes = cluster.start(2)
    Job(cluster, nodes)
    names = Path(f"/proc/{nodes[1].daemon.pid}/task").glob("*/comm")
    [worker] = [int(name.parent.name) for name in names if "worker" in name.read_text()]
    hog = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    try:
        for task in hog.pid, worker:
            os.sched_setaffinity(task, {max(os.sched_getaffinity(0))})
        os.setpriority(os.PRIO_PROCESS, worker, 19)
        eventually(lambda: nodes[1].json("stats")["workers_starved_ns"] > 1e8, "the count")
    finally:
        end(hog)


def test_a_cancelled_job_is_no_network_error(cluster):
    nodes = cluster.start(2)
    job = Job(cluster, nodes)
    job.order(1, "skip")
    verdict_on(job, nodes[0], "not_called")
    job.ranks[1].kill()
    eventually(lambda: nodes[0].events("error"), "the error")
    assert nodes[0].json("stats")["connections_failed"] == 0
    eventually(lambda: "the peer says" in nodes[0].log.read_text(), "the log")
    assert "error: error" not in nodes[0].log.read_text()


def test_two_jobs_to_one_peer_have_rows_of_their_own(cluster):
    nodes = cluster.start(2)
    jobs = [Job(cluster, nodes, seed=seed) for seed in (1, 2)]

    def shown(*filters):
        return {each["job"] for each in nodes[0].json("conns", *filters)["connections"]}

    assert shown() == shown("--nic", "lo") == shown("--peer", "127.0.0.1") == {1, 2}
    assert shown("--job", jobs[1].tag) == {2}
    assert shown("--nic", "l") == shown("--peer", "127.0.0") == set()
    assert sum(" send " in line for line in nodes[0].ctl("conns").stdout.splitlines()) == 2


@pytest.fixture(scope="module")
def proto(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bindings")
    subprocess.run(["protoc", f"--python_out={directory}", "admin.proto", "client.proto",
                    "local.proto", "peer.proto"], cwd=Path(__file__).parents[2] / "proto",
                   check=True)
    sys.path.append(str(directory))
    return importlib.import_module


def exchange(connection, request, reply_type):
    body = request.SerializeToString()
    connection.sendall(struct.pack("<I", len(body)) + body)
    length, = struct.unpack("<I", connection.recv(4, socket.MSG_WAITALL))
    return reply_type.FromString(connection.recv(length, socket.MSG_WAITALL))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_a_user_learns_nothing_of_anothers_job(cluster, proto):
    nodes = cluster.start(2)
    job = Job(cluster, nodes)
    other = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    assert nodes[0].json("jobs", "--since", "1h", **other)["jobs"] == []
    assert nodes[0].json("why", **other)["summary"] == "no job is running on this node"
    assert "there is no job" in nodes[0].ctl("why", "--job", job.tag, **other).stderr

    pb = proto("local_pb2")
    with socket.socket(socket.AF_UNIX) as connection:
        os.seteuid(NOBODY)
        try:
            connection.connect(str(nodes[0].dir / "client/ferry.sock"))
        finally:
            os.seteuid(0)
        assert "not running" in exchange(connection, pb.Request(why={"job": 1}), pb.Reply).error
        everything = pb.Request(recall={"jobs": True, "events": True})
        assert exchange(connection, everything, pb.Reply) == pb.Reply(report={})


def test_a_peer_without_a_connection_gets_no_view(cluster, proto):
    nodes = cluster.start(2)
    job = Job(cluster, nodes)
    pb = proto("peer_pb2")
    host, port = nodes[0].json("status")["peer_address"].split(":")
    # Even the real token is no proof, without the connection's nonce and channel.
    handle = (job.dir / "0-ring-1-0").read_bytes()
    proofs = [{"token": handle[at:at + 16], "nonce": 1, "sends": True} for at in range(0, 112, 4)]
    with socket.create_connection((host, int(port))) as connection:
        hello = pb.PeerMessage(greeting={"oldest_version": 2, "newest_version": 2})
        assert exchange(connection, hello, pb.PeerMessage).HasField("greeting")
        reply = pb.PeerMessage(heartbeat={})
        walk = pb.PeerMessage(walk={"id": 5, "ticket": 6, "time_left_ms": 999, "proofs": proofs})
        while reply.HasField("heartbeat"):
            reply = exchange(connection, walk, pb.PeerMessage)
        assert reply == pb.PeerMessage(back={"ticket": 6})
