"""The release that today's Ferry must keep working with, built from git history."""

import fcntl
import json
import os
import shutil
import subprocess

import pytest

import rig

COMMIT = "acdfc5f"
HOME = rig.ROOT / "build-release" / COMMIT
SOURCE = HOME / "source"


def options_of(build):
    listed = subprocess.check_output(["meson", "introspect", "--buildoptions", build.directory])
    return json.loads(listed)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, check=False, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout


def in_history():
    return shutil.which("git") and not subprocess.run(
        ["git", "-C", rig.ROOT, "cat-file", "-e", COMMIT + "^{commit}"],
        capture_output=True, check=False).returncode


def build_like(today):
    """Takes today's installation directories, so that the two installations can be compared."""
    if not in_history():
        pytest.skip(f"the release, {COMMIT}, is not in this checkout's git history")
    options = [f"-D{option['name']}={option['value']}" for option in options_of(today)
               if option["name"] in ("prefix", "bindir", "libdir", "datadir", "mandir",
                                     "sysconfdir")]
    HOME.parent.mkdir(exist_ok=True)
    with open(HOME.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp, wanted = HOME / "configured", repr([str(HOME), *options])
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(HOME, ignore_errors=True)
            SOURCE.mkdir(parents=True)
            run("tar", "-xmC", SOURCE, input=run("git", "-C", rig.ROOT, "archive", COMMIT))
            run("meson", "setup", "-Dtests=disabled", "-Ddebug=false", *options, HOME / "build",
                SOURCE)
            stamp.write_text(wanted)
        run("ninja", "-C", HOME / "build")
    return rig.Build(HOME / "build")


def installed_paths(build, destdir):
    run("meson", "install", "--no-rebuild", "-C", build.directory,
        env=os.environ | {"DESTDIR": str(destdir)})
    return {str(path.relative_to(destdir)) for path in destdir.rglob("*")}
