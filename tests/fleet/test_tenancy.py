"""Who may use a class, what a job is told, and the totals that outlast it."""

import getpass
import grp
import os

import pytest

from cluster import Job, eventually

USER, GROUP = getpass.getuser(), grp.getgrgid(os.getgid()).gr_name


def run_job(cluster, nodes, **variables):
    job = Job(cluster, nodes, options=["steps=2"], env=variables)
    job.finish()
    eventually(lambda: nodes[0].json("totals", "--job", job.tag)["running"] == 0, "its end")
    return job, nodes[0].json("jobs", "--job", job.tag)["jobs"][0]


@pytest.mark.parametrize("members, may", [
    ("", True), ("other:nobody", True), (f"gold:{USER}", True), (f"gold:{os.getuid()}", True),
    (f"gold:nobody, gold:@{GROUP}", True), ("gold:nobody", False), ("GOLD:@nogroup", False)])
def test_a_class_is_for_its_members(cluster, members, may):
    cluster.settings += ["shares.classes=gold:4,other:2", "shares.class_caps=gold:1Gbit",
                         f"shares.members={members}"]
    job, record = run_job(cluster, cluster.start(2), FERRY_CLASS="Gold")
    assert (record["job_class"], record["weight"], record["cap_bits_per_second"]) == (
        ("gold", 4, 10**9) if may else ("", 1, 0))
    assert ("may not use that class" in job.log(0)) != may


def test_a_job_is_told_once_of_what_is_ignored(cluster):
    job, _ = run_job(cluster, cluster.start(2), FERRY_CLASS="glod", NCCL_IB_TC="106",
                     NCCL_IB_HCA="^mlx5_2")
    told = [line for line in job.log(0).splitlines() if line.startswith("ferry: ")]
    for name in "FERRY_CLASS=glod", "NCCL_IB_TC", "NCCL_IB_HCA":
        assert sum(name in line for line in told) == 1, told


def test_totals_outlast_jobs_and_restarts(cluster):
    cluster.settings += ["shares.classes=gold:4"]
    nodes = cluster.start(2)
    sent = []
    for variables in {"FERRY_CLASS": "gold"}, {}:
        _, record = run_job(cluster, nodes, SLURM_JOB_ID="812", **variables)
        sent.append(record["traffic"]["bytes_sent"])
        nodes[0].restart()
    assert all(sent)
    assert {(each["kind"], each["name"]): (each["processes"], each["traffic"]["bytes_sent"])
            for each in nodes[0].json("totals")["accounts"]} == {
        ("user", USER): (2, sum(sent)), ("class", "gold"): (1, sent[0])}
    job = nodes[0].json("totals", "--job", "slurm:812")
    assert (job["processes"], job["failed"], job["traffic"]["bytes_sent"]) == (2, 0, sum(sent))
    assert nodes[0].ctl("totals", "--job", "slurm:813").returncode == 1


def test_a_job_that_lives_through_a_restart_counts_once(cluster):
    near, far = cluster.start(2)
    job = Job(cluster, [near, far])
    near.restart()
    eventually(lambda: near.json("stats")["traffic"]["bytes_sent"], "traffic")
    job.kill()
    eventually(lambda: near.json("totals", "--job", job.tag)["running"] == 0, "its end")
    totals, [account] = near.json("totals", "--job", job.tag), near.json("totals")["accounts"]
    assert (account["processes"], account["traffic"]) == (1, totals["traffic"])
    assert totals["faults"] and totals["processes"] == 1


def test_why_names_the_cap_from_any_node(cluster):
    near, far = cluster.add_node(), cluster.add_node()
    far.settings.append(f"shares.user_caps={USER}:2Mbit")
    job = Job(cluster, [near.start(), far.start()])
    verdict = eventually(lambda: (found := job.why(near))["verdict"] != "ok" and found, "a verdict")
    assert (verdict["verdict"], verdict["culprit"]["pid"]) == ("capped", job.ranks[1].pid)
