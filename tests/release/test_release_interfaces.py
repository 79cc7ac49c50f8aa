"""Whatever a script could name in the release is still there. More may have been added."""

import json
import os
import re
import subprocess

import pytest
from google.protobuf import descriptor_pb2

import released
import rig
from two_nodes import Nodes


def output(*command):
    return released.run(*command).decode(errors="replace")


def require_kept(release, today, names_in):
    names = set(names_in(release))
    assert names and names - set(names_in(today)) == set()


def fields(value, path=""):
    """Yields the path and the type of everything in a JSON value."""
    if value is not None:
        yield path, "number" if type(value) in (int, float) else type(value).__name__
    if isinstance(value, dict):
        for key, member in value.items():
            yield from fields(member, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")


def series(metrics):
    """Yields each metric's type, and each of its labels."""
    yield from re.findall(r"^# TYPE (.*)", metrics, re.MULTILINE)
    for name, labels in re.findall(r"^(\w+)(\S*)", metrics, re.MULTILINE):
        yield from ((name, label) for label in ["", *re.findall(r'(\w+)="', labels)])


def survey(today, daemon, ferryctl):
    """The fields and metrics that one ferryctl gives for one daemon that carries a job."""
    with Nodes(today) as nodes:
        near, far = nodes.start_daemons(daemon, daemon)

        def ask(*command, status=(0,)):
            done = subprocess.run(
                [ferryctl.ferryctl, "--json", "--runtime-dir", near.directory, *command], text=True,
                env=os.environ | {"LD_LIBRARY_PATH": str(ferryctl.plugin.parent)},
                capture_output=True, timeout=60, check=False)
            assert done.returncode in status, (command, done.stderr)
            return json.loads(done.stdout or done.stderr.splitlines()[-1])

        answers = {"drain": ask("drain"), "undrain": ask("undrain"), "run": ask("run", "true"),
                   "snapshot": ask("snapshot", nodes.home / "snapshot"),
                   "doctor": ask("doctor", status=(0, 1))}
        ranks = nodes.start_endless_job((daemon, daemon))
        nodes.require_progress(ranks)
        for command in "status nics jobs conns stats events top metrics env".split():
            answers[command] = ask(command)
        answers["ping"] = ask("ping", far.ask("status")["peer_address"])
        assert answers["conns"]["connections"] and answers["events"]["events"]
        return {*fields(answers), *series(answers["metrics"]["metrics"])}


@pytest.fixture(scope="module")
def released_survey(today, release):
    return survey(today, release, release)


@pytest.mark.parametrize("daemon, ferryctl",
                         [("today", "today"), ("today", "release"), ("release", "today")])
def test_json_fields_and_metrics(released_survey, request, today, daemon, ferryctl):
    found = survey(today, *map(request.getfixturevalue, (daemon, ferryctl)))
    assert released_survey - found == set()


def test_ferry_benchs_json_fields(release, today):
    with Nodes(today) as nodes:
        [daemon] = nodes.start_daemons(today)
        require_kept(release, today, lambda build: fields(json.loads(output(
            "env", f"FERRY_RUNTIME_DIR={daemon.directory}", build.ferry_bench, "--json", "--plugin",
            build.plugin, "--tests=latency,bandwidth,registration,idle", "--sizes=8",
            "--seconds=0.01", "--idle-connections=1"))))


def test_the_admin_protocols_messages(release, tmp_path):
    def fields_in(source):
        output("protoc", f"-I{source}/proto", f"-o{tmp_path}/set", "admin.proto")
        [file] = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
        return {(message.name, field.name, field.number, field.type, field.type_name, field.label)
                for message in file.message_type for field in message.field}

    require_kept(released.SOURCE, rig.ROOT, fields_in)


@pytest.mark.parametrize("program", ["ferryd", "ferryctl", "ferry_bench"])
def test_flags_and_the_status_for_a_wrong_one(release, today, program):
    def flags_of(build):
        return re.findall(r"(?<![\w-])--?[a-z][-a-z]*", output(getattr(build, program), "--help"))

    def status(build, *arguments):
        return subprocess.run([getattr(build, program), *arguments], capture_output=True,
                              timeout=60, check=False).returncode

    require_kept(release, today, flags_of)
    assert status(today, "--no-such-flag") == status(release, "--no-such-flag") == 2
    # The last --version ends the program, whether or not the flag takes the word before it.
    for flag in set(flags_of(release)):
        for arguments in [flag, "--version", "--version"], [flag, "8", "--version"]:
            assert status(release, *arguments) != 0 or status(today, *arguments) == 0, arguments


def test_the_plugins_symbols_and_variables(release, today):
    require_kept(release, today, lambda build: output(
        "nm", "--dynamic", "--defined-only", "--format=just-symbols", build.plugin).split())
    require_kept(release, today, lambda build: re.findall(
        rb"(?:FERRY_(?!_)|NCCL_)[A-Z_]+(?=\0)", build.plugin.read_bytes()))


def test_installed_paths(release, today, tmp_path):
    assert (released.installed_paths(release, tmp_path / "release") -
            released.installed_paths(today, tmp_path / "today")) == set()


def test_why_names_a_daemon_that_is_too_old_to_ask(today, release):
    with Nodes(today) as nodes:
        near, far = nodes.start_daemons(today, release)
        nodes.require_progress(nodes.start_endless_job((today, today)))
        assert near.ask("why")["old"] == [far.ask("status")["peer_address"]]
        done = subprocess.run([today.ferryctl, "why", "--runtime-dir", far.directory], text=True,
                              capture_output=True, timeout=60, check=False)
        assert done.returncode == 1 and "does not know that request" in done.stdout
