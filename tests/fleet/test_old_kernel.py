"""Daemons and a job that are denied what Linux has gained since 4.18."""

import os
import subprocess
from pathlib import Path

from cluster import BUILD, end, eventually

OLD_KERNEL = BUILD / "tests/fleet/old-kernel"


def test_a_checked_job_lives_through_a_crash_and_doctor_says_what_is_lost(cluster):
    near, far = cluster.add_node(), cluster.add_node()
    for node in near, far:
        node.prefix = [OLD_KERNEL]
        node.start()
    job = subprocess.Popen(
        [OLD_KERNEL, BUILD / "client/bench/ferry-bench", "--plugin",
         BUILD / "client/nccl/libnccl-net-ferry.so", "--second-runtime-dir", far.dir, "--fork",
         "--tests=bandwidth", "--sizes=300K", "--seconds=3600", "--check-all"],
        env=os.environ | {"NCCL_NET": "ferry", "FERRY_RUNTIME_DIR": str(near.dir)})
    try:
        for _ in "before the crash", "and after it":
            eventually(lambda: far.json("stats")["traffic"]["messages_received"] > 100, "traffic")
            assert job.poll() is None and far.json("stats")["ways"]["host_shadow"]
            # It stands in for the daemon's pidfd.
            assert any(os.readlink(fd).startswith("pipe:") and int(fd.name) > 2
                       for fd in Path(f"/proc/{job.pid}/fd").iterdir())
            far.kill()
            far.start()
    finally:
        end(job)
    eventually(lambda: near.json("status")["jobs"] == 0, "the job's end to be noticed")
    assert "pidfd_open fails, as it does before Linux 5.3" in far.ctl("doctor", "--node").stdout
