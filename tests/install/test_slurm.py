"""Two nodes under Debian's slurmctld, slurmd and munge."""

import json
import os
import tempfile

import pytest

import rig
from sandbox import TOOLS, Sandbox, needs_namespaces

pytestmark = [needs_namespaces, pytest.mark.skipif(
    not (TOOLS / "usr/sbin/munged").exists(), reason="run scripts/install-packages test")]

SETTINGS = """\
ClusterName=ferry
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.sock
StateSaveLocation={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdSpoolDir={home}/spool-%n
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/linuxproc
HealthCheckProgram={home}/health-check
HealthCheckInterval=1
NodeName=node[0-1] NodeAddr=127.0.0.1,127.0.0.1 Port=[7001-7002]
PartitionName=all Nodes=ALL Default=YES
"""
# Two nodes share this machine, so each must be told which daemon is its own.
ON_NODE = """\
#!/bin/sh
export SLURM_CONF={home}/slurm.conf PATH={bin}:/usr/bin
export FERRY_RUNTIME_DIR={daemons}/${{SLURMD_NODENAME#node}}
exec {command} "$@"
"""
RANK = """\
[ "$SLURM_PROCID" = 0 ] || exec ferryctl run -- ferry-bench --listen 127.0.0.1:7490
until grep -q ":$(printf %04X 7490) 00000000:0000 0A" /proc/net/tcp; do sleep 0.1; done
exec ferryctl run -- ferry-bench --connect 127.0.0.1:7490 --sizes 8,1M --seconds 0.05 --check-all
"""


class Slurm:
    def __init__(self, sandbox, installed, daemons):
        self.sandbox, self.daemons, home = sandbox, daemons, sandbox.directory
        self.env = os.environ | {"SLURM_CONF": f"{home}/slurm.conf"}
        (home / "slurm.conf").write_text(SETTINGS.format(home=home))
        for name, command in {"on-node": "", "health-check":
                              installed.prefix / "share/ferry/slurm/health-check"}.items():
            (home / name).touch(0o755)
            (home / name).write_text(ON_NODE.format(
                home=home, bin=installed.bin, daemons=daemons[0].directory.parent, command=command))
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        # The package leaves this link to update-alternatives.
        (home / "links").mkdir()
        (home / "links/slurmstepd").symlink_to("slurmstepd-wlm")
        sandbox.run("mount", "-t", "overlay", "overlay", "-o",
                    f"lowerdir={home}/links:{TOOLS}/usr/sbin", "/usr/sbin")
        sandbox.start("munged", "/usr/sbin/munged", "--foreground", "--force",
                      f"--socket={home}/munge.sock", f"--key-file={home}/munge.key",
                      f"--pid-file={home}/munge.pid", f"--seed-file={home}/munge.seed")
        sandbox.eventually((home / "munge.sock").exists)
        sandbox.start("slurmctld", "/usr/sbin/slurmctld-wlm", "-D", env=self.env)
        for node in "node0", "node1":
            sandbox.start(node, "/usr/sbin/slurmd-wlm", "-D", "-N", node, env=self.env)
        self.await_states("idle none", "idle none")

    def run(self, *command, **options):
        return self.sandbox.run(*command, env=self.env, **options).stdout

    def await_states(self, *wanted):
        def states():
            listed = self.run("sinfo", "--noheader", "--Node", "--format=%T %E", check=False)
            # A star marks a node that has not been pinged since it was resumed.
            return tuple(listed.replace("*", "").splitlines())

        self.sandbox.eventually(lambda: states() == wanted)

    def ferryctl(self, node, *arguments):
        return self.run("env", f"SLURMD_NODENAME={node}", "./on-node", "ferryctl", *arguments)


@pytest.fixture(scope="module")
def slurm(installed):
    with tempfile.TemporaryDirectory(prefix="ferry-") as home, Sandbox(home) as sandbox:
        entries = [[*sandbox.on_its_network, "sh", "-c",
                    f'touch {home}/node{node}.conf; exec "$@" --config {home}/node{node}.conf', "-"]
                   for node in range(2)]
        with rig.running_daemons(installed, [[], []], entries=entries) as daemons:
            yield Slurm(sandbox, installed, daemons)


def test_a_job_on_two_nodes_is_accounted_by_its_id(slurm):
    assert "All data checks passed" in slurm.run("srun", "--nodes=2", "./on-node", "sh", "-c", RANK)
    job = slurm.run("squeue", "--noheader", "--states=all", "--format=%i").strip()
    first, second = (json.loads(slurm.ferryctl(node, "--json", "totals", "--job", f"slurm:{job}"))
                     for node in ("node0", "node1"))
    assert first["traffic"]["bytes_sent"] == second["traffic"]["bytes_received"] > rig.MIB
    for totals, daemon in zip((first, second), slurm.daemons):
        assert (totals["processes"], totals["failed"], totals["faults"]) == (1, 0, 0)
        assert totals["traffic"] == daemon.ask("stats")["traffic"]


def test_a_node_that_lacks_a_nic_is_drained_with_the_reason_until_it_is_mended(slurm):
    def expect_nics(node, count):
        (slurm.sandbox.directory / f"{node}.conf").write_text(f"nics.expected = {count}\n")
        slurm.ferryctl(node, "reload")

    slurm.run("scontrol", "update", "NodeName=node0", "State=DRAIN", "Reason=new fan")
    for node in "node0", "node1":
        expect_nics(node, 2)
    slurm.await_states("drained new fan",
                       "drained ferry: daemon: 1 of 2 expected NICs are usable (nics.expected)")
    for node in "node0", "node1":
        expect_nics(node, 1)
    slurm.await_states("drained new fan", "idle none")
