"""The completion offers what --help does, and the documented example runs."""

import re
import subprocess
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]


def complete(line):
    script = ('source client/ctl/ferryctl.bash; COMP_WORDS=(ferryctl "$@"); COMP_CWORD=$#;'
              '_ferryctl; echo "${COMPREPLY[@]}"')
    return subprocess.check_output(["bash", "-c", script, "-", *line.split(" ")], cwd=SOURCE,
                                   text=True).split()


def test_every_command_and_option_is_completed(ctl):
    usage = ctl("--help").stdout
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", usage, re.MULTILINE)
    assert "explain gdr" in commands
    assert set(complete("")) == {command.split()[0] for command in commands}
    for command in commands:
        options = re.findall(r"--[a-z-]+", ctl("help", *command.split()).stdout)
        assert set(complete(f"--timeout 1 {command} --")) == set(options)
    assert complete("explain g") == ["gid", "gdr"]


def test_the_protocol_example_runs(ctl, daemon, bindings):
    [example] = re.findall(r"```python\n(.*?)```", (SOURCE / "docs/admin-protocol.md").read_text(),
                           re.DOTALL)
    daemon.report["nics"] = [{"name": "mlx5_0", "usable": True, "bytes_sent": 5}]
    out = subprocess.check_output(["/usr/bin/python3", "-c", example], cwd=bindings, env=ctl.env,
                                  text=True, timeout=60)
    assert out == "healthy: True\nmlx5_0 has sent 5 bytes\n"
