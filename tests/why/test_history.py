"""What is remembered of jobs and events, and what a bad disk or file costs."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from cluster import Job, eventually
from network import can_make_namespaces

BRIEF = ["steps=2"]


def only_job(node, job):
    [found] = node.json("jobs", "--job", job.tag)["jobs"]
    return found


def ended(node, job):
    return eventually(lambda: (found := only_job(node, job))["state"] == "ended" and found, "it")


def run_briefly(cluster, nodes, **options):
    job = Job(cluster, nodes, options=BRIEF, **options)
    job.finish()
    ended(nodes[0], job)
    return job


def query(node, sql):
    with closing(sqlite3.connect(node.dir / "history.db")) as database, database:
        return database.execute(sql).fetchall()


def test_an_ended_job_outlasts_the_daemon(cluster):
    near, far = cluster.start(2)
    job = run_briefly(cluster, [near, far], env={"SLURM_JOB_ID": "7'; DROP TABLE jobs"})
    before = only_job(near, job)
    assert before["outcome"] == "finished" and before["waiting_for_peers_ns"]
    near.stop()
    near.start()
    assert only_job(near, job) == before
    assert near.json("jobs", "--job", "7'; DROP TABLE jobs")["jobs"][0] == before
    assert near.events("crash") == []
    assert near.ctl("why", "--job", job.tag).returncode == 0

    peers = near.json("conns", "--job", job.tag)["connections"]
    assert {(each["direction"], each["peer_process"]["pid"]) for each in peers} == {
        ("send", job.ranks[1].pid), ("receive", job.ranks[1].pid)}
    assert sum(each["bytes"] for each in peers) == \
        before["traffic"]["bytes_sent"] + before["traffic"]["bytes_received"]
    assert near.json("jobs", "--since", "1h")["jobs"] == [before]
    assert near.json("jobs", "--since", "2999-01-01")["jobs"] == []
    assert only_job(near, run_briefly(cluster, [near, far]))["id"] > before["id"]


@pytest.mark.parametrize("way", ["stop", "kill"])
def test_a_running_job_keeps_its_id_and_totals(cluster, way):
    near, far = cluster.start(2)
    run_briefly(cluster, [near, far])
    job = Job(cluster, [near, far])
    eventually(lambda: only_job(near, job)["traffic"]["messages_sent"] > 10, "traffic")
    job.order(1, "skip")
    eventually(lambda: job.why(near)["verdict"] == "not_called", "the traffic to end")
    before = only_job(near, job)
    getattr(near, way)()
    near.start()
    eventually(lambda: only_job(near, job)["connections"] == before["connections"], "its return")
    after = only_job(near, job)
    for field in "id", "started_unix_ms", "traffic", "state":
        assert after[field] == before[field]
    assert near.json("stats")["traffic"]["bytes_sent"] == 0
    assert len(near.events("crash")) == (way == "kill")
    assert eventually(lambda: job.why(near)["verdict"] == "not_called", "the same verdict")


def test_a_job_that_went_with_its_daemon_is_not_listed_as_running(cluster):
    near, far = cluster.start(2)
    job = Job(cluster, [near, far])
    only_job(near, job)
    near.kill()
    job.kill()
    found = only_job(near.start(), job)
    assert (found["state"], found["outcome"]) == ("ended", "unknown")


def test_a_hang_leaves_its_verdict(cluster):
    cluster.settings.append("waits.stall=1s")
    near, far = cluster.start(2)
    other = run_briefly(cluster, [near, far])
    job = Job(cluster, [near, far])
    pid = job.ranks[1].pid
    job.order(1, "skip")
    eventually(lambda: near.events("stall", "--job", job.tag), "the stall")
    job.kill()
    ended(near, job)
    near.kill()
    near.start()
    answer = job.why(near)
    assert (answer["verdict"], answer["culprit"]["pid"]) == ("not_called", pid)
    assert near.ctl("why", "--since", "1h").returncode == 1
    assert len(near.events("stall", "--job", job.tag, "--since", "1h")) == 1
    assert near.events("stall", "--job", other.tag) == []
    assert near.events("stall", "--since", "2999-01-01") == []


def test_the_first_to_die_is_remembered_on_every_node(cluster):
    nodes = cluster.start(4)
    job = Job(cluster, nodes, options=["brittle"])
    job.ranks[2].kill()
    for node in nodes:
        ended(node, job)
        assert job.why(node)["culprit"]["pid"] == job.ranks[2].pid


def test_a_rank_that_exits_with_an_error_is_named_on_its_own_node(cluster):
    near, far = cluster.start(2)
    job = Job(cluster, [near, far])
    job.order(0, "exit")
    assert ended(near, job)["exit_status"] == 1
    assert job.why(near)["culprit"]["reason"].endswith("exited with status 1")


def test_a_damaged_file_is_set_aside(cluster):
    near, far = cluster.start(2)
    near.stop()
    (near.dir / "history.db-wal").unlink()
    (near.dir / "history.db").write_bytes(b"not a database" * 1000)
    job = run_briefly(cluster, [near.start(), far])
    assert "history.db.damaged" in near.events("history")[0]["text"]
    assert (near.dir / "history.db.damaged").read_bytes().startswith(b"not a database")
    near.stop()
    assert only_job(near.start(), job)["outcome"] == "finished"


def test_a_later_format_is_left_alone(cluster):
    near, far = cluster.start(2)
    near.stop()
    query(near, "PRAGMA user_version = 2")
    before = (near.dir / "history.db").read_bytes()
    job = run_briefly(cluster, [near.start(), far])
    assert "later version" in near.events("history")[0]["text"]
    assert "lack of a history" in near.ctl("jobs", "--job", job.tag).stderr
    near.stop()
    assert (near.dir / "history.db").read_bytes() == before


@pytest.mark.skipif(not can_make_namespaces(), reason="a disk of its own needs root")
def test_a_full_disk_costs_only_history(cluster):
    near, far = cluster.add_node(), cluster.start(1)[0]
    state = cluster.dir / "state"
    state.mkdir()
    near.flags += ["--state-dir", state]
    near.prefix = ["unshare", "--mount", "sh", "-ec",
                   f'mount -t tmpfs -o size=32m none {state}; exec "$@"', "sh"]
    near.spawn()
    near.prefix = []
    near.start()
    inside = ["nsenter", f"--target={near.daemon.pid}", "--mount", "sh", "-c"]
    subprocess.run([*inside, f"cat /dev/zero >{state}/filler"], capture_output=True, check=False)
    run_briefly(cluster, [near, far])
    eventually(lambda: near.events("history"), "the warning")
    assert near.json("status")["healthy"]

    subprocess.run([*inside, f"rm {state}/filler"], check=True)
    run_briefly(cluster, [near, far])
    eventually(lambda: "kept again" in near.events("history")[-1]["text"], "the all-clear")
    assert not (near.dir / "history.db").exists()


def test_the_oldest_make_room(cluster):
    near, far = cluster.start(2)
    old = run_briefly(cluster, [near, far])
    near.stop()
    query(near, "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9000)"
                "INSERT INTO jobs SELECT i, plugin_key, id, uid, slurm_job, pod, 'copy', outcome,"
                " seen_unix_ms, message FROM jobs, n")
    assert (near.dir / "history.db").stat().st_size > 2 << 20
    near.settings.append("history.size=1MiB")
    new = run_briefly(cluster, [near.start(), far])
    assert near.json("jobs", "--job", old.tag)["jobs"] == []
    near.stop()
    assert sum(path.stat().st_size for path in near.dir.glob("history.db*")) <= 1 << 20
    assert only_job(near.start(), new)["outcome"] == "finished"


def test_it_can_be_turned_off(cluster):
    cluster.settings.append("history.size=off")
    near, far = cluster.start(2)
    assert only_job(near, run_briefly(cluster, [near, far]))["outcome"] == "finished"
    assert not list(near.dir.glob("history*"))


def test_a_snapshot_has_the_daemons_side(cluster):
    near, far = cluster.start(2)
    job = Job(cluster, [near, far])
    near.daemon.send_signal(signal.SIGHUP)
    eventually(lambda: near.events("reload"), "an event")
    assert near.ctl("snapshot", cluster.dir / "snapshot").returncode == 0
    saved = {path.stem: json.loads(path.read_text())[path.stem]
             for path in (cluster.dir / "snapshot/ferryd").iterdir()}
    assert saved["status"]["version"] and saved["connections"] and saved["events"]
    assert ("waits.window", "2s") in [(each["name"], each["value"]) for each in saved["settings"]]
    assert saved["jobs"][0]["tag"] == job.tag
