"""Plain meson, from what is committed."""

import shutil
import subprocess

import rig


def test_ferry_bench_runs_once_the_checkout_is_gone(install, tmp_path):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", rig.ROOT.as_uri(), clone], check=True)
    subprocess.run(["meson", "setup", "build", f"--prefix={tmp_path}/prefix", "-Dtests=disabled"],
                   cwd=clone, check=True)
    subprocess.run(["meson", "compile", "-C", "build"], cwd=clone, check=True)
    installed = install(clone / "build")
    shutil.rmtree(clone)
    installed.require_bench_runs()
