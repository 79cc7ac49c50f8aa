"""Checked data crosses every mix of released and current parts, and lives through an upgrade."""

import pytest

# Sizes that ride in a packet, take one write, and are cut up and striped.
SIZES = "--sizes=1,100,4097,64K,1300K"


# Each mix names the sender's plugin, its daemon, the receiver's daemon and its plugin.
@pytest.mark.parametrize("mix", [
    "release today today release", "today release release today",
    "release release today today", "today today release release",
    "release today today today", "today today today release"])
def test_checked_data_crosses(nodes, request, mix):
    sender, *daemons, receiver = map(request.getfixturevalue, mix.split())
    nodes.start_daemons(*daemons)
    for memory in [], ["--private-memory"]:
        before = [daemon.messages() for daemon in nodes.daemons]
        for rank in nodes.start_job((sender, receiver), SIZES, "--seconds=0.01", "--connections=2",
                                    *memory):
            errors = rank.communicate(timeout=120)[1]
            assert rank.returncode == 0, errors
        for daemon, count in zip(nodes.daemons, before):
            assert daemon.messages() > count
    for daemon in nodes.daemons:
        assert (daemon.ask("status")["fabric"] == "tcp") == (not nodes.emulator)


@pytest.mark.parametrize("nodes", ["ib", "roce-rails"], indirect=True)
@pytest.mark.parametrize("mix", ["release today", "today release"])
def test_settings_that_the_released_peer_lacks(nodes, request, mix):
    builds = [request.getfixturevalue(name) for name in mix.split()]
    nodes.start_daemons(*builds, todays_settings=["nics.queue_pairs=4", "nics.adaptive_routing=yes",
                                                  "nics.ece=yes"])
    for rank in nodes.start_job(builds, SIZES, "--seconds=0.01"):
        errors = rank.communicate(timeout=120)[1]
        assert rank.returncode == 0, errors
    for daemon in nodes.daemons:
        assert daemon.messages() and not any(nic["faults"] for nic in daemon.ask("nics")["nics"])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["sender first", "receiver first"])
def test_a_running_job_lives_through_the_upgrade_of_each_node(nodes, release, today, order):
    daemons = nodes.start_daemons(release, release)
    ranks = nodes.start_endless_job((release, release))
    nodes.require_progress(ranks)
    for node in order:
        daemons[node].replace_with(today)
        nodes.require_progress(ranks)


# With libfabric 2, today's daemon is on efa-direct, and opens the other fabric for the old one.
@pytest.mark.parametrize("nodes", ["p5"], indirect=True)
@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["sender first", "receiver first"])
def test_the_upgrade_on_efa(nodes, release, today, order):
    # The release cannot make a longer write on libfabric 1.17, even to another of its kind.
    nodes.endless_size = "8000"
    test_a_running_job_lives_through_the_upgrade_of_each_node(nodes, release, today, order)
