"""What `ferryctl why` says of four PyTorch ranks, one of which holds the others up."""

import functools
import json
import os
import signal

from rig import wait_until
from scene import require

RANKS, CULPRIT = 4, 2
ALLOWED_SECONDS = 15
LATENESS = 0.05


def names_the_culprit(scene, fault, verdict):
    answers = []

    def has_a_finding():
        answers.append(json.loads(scene.daemons[0].ferryctl("why").stdout))
        return answers[-1]["verdict"] != "ok"

    with scene.with_daemons(["auto"] * RANKS, "engine.workers=1"):
        with scene.job("step_until_killed") as job:
            for number in range(RANKS):
                job.hear(number)
            require(not has_a_finding(), f"a healthy job has a finding: {answers[-1]}")
            pid = job.processes[CULPRIT].pid
            if fault == "stop":
                os.kill(pid, signal.SIGSTOP)
            else:
                job.tell(CULPRIT, fault)
            wait_until(has_a_finding, ALLOWED_SECONDS)
            transcript = scene.daemons[0].ferryctl("why", as_json=False).stdout
    answer, culprit = answers[-1], answers[-1]["culprit"] or {}
    require((answer["verdict"], culprit.get("rank"), culprit.get("pid")) == (verdict, CULPRIT, pid),
            f"the answer is {answer}")
    return f"\n{transcript}"


CHECKS = {
    "why/skip": functools.partial(names_the_culprit, fault="skip", verdict="not_called"),
    "why/stop": functools.partial(names_the_culprit, fault="stop", verdict="stopped"),
    "why/late": functools.partial(names_the_culprit, fault=LATENESS, verdict="late"),
}
