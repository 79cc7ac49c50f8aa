"""What `meson install` leaves."""

import re
import shutil
import subprocess

import pytest
import yaml

import rig

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is missing")


def test_ferry_bench_runs(installed):
    installed.require_bench_runs()


def test_the_shipped_settings_are_valid_and_edits_are_kept(installed):
    settings = installed.etc / "ferry/ferryd.conf"
    subprocess.run([installed.ferryd, "--check-config", "--config", settings], check=True)
    settings.write_text("# edited\n")
    installed.install()
    assert settings.read_text() == "# edited\n"


def test_ferryd_documents_and_completes_every_option(installed):
    def options_in(text):
        return set(re.findall(r"--[a-z][-a-z]+", text.replace("\\-", "-")))

    options = options_in(subprocess.check_output([installed.ferryd, "--help"], text=True))
    assert "--loopback" in options
    for path in "man/man8/ferryd.8", "bash-completion/completions/ferryd":
        documented = options_in((installed.prefix / "share" / path).read_text())
        assert documented | {"--help", "--version"} == options | {"--help", "--version"}


@needs_systemd
def test_the_sandbox_scores_at_most_4(installed):
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=40",
                    installed.prefix / "lib/systemd/system/ferryd.service"], check=True)


def test_every_recipe_sets_what_ferryctl_env_does(installed):
    printed = subprocess.check_output([installed.ferryctl, "env"], text=True,
                                      env={"LD_LIBRARY_PATH": installed.lib})
    wanted = printed.replace("export ", "").split()
    spec = yaml.safe_load((installed.etc / "cdi/ferry.yaml").read_text())
    assert spec["devices"][0]["containerEdits"]["env"] == wanted
    assert (installed.prefix / "share/ferry/enroot/ferry.env").read_text().split() == wanted
    assert " ".join(wanted) in (rig.ROOT / "docs/containers.md").read_text()


def test_enroot_mounts_what_cdi_does(installed):
    spec = yaml.safe_load((installed.etc / "cdi/ferry.yaml").read_text())
    wanted = [[mount["hostPath"], mount["containerPath"], "none", ",".join([
        "x-create=file" if installed.staged(mount["hostPath"]).is_file() else "x-create=dir",
        *mount["options"]])] for mount in spec["devices"][0]["containerEdits"]["mounts"]]
    lines = (installed.prefix / "share/ferry/enroot/ferry.fstab").read_text().splitlines()
    assert [line.split() for line in lines if not line.startswith("#")] == wanted


def test_the_daemonset_gives_the_node_what_its_spec_mounts(installed, tmp_path):
    """Runs the init container's script, with its paths moved under tmp_path."""
    kubernetes = rig.ROOT / "config/kubernetes"
    *_, daemonset = yaml.safe_load_all((kubernetes / "daemonset.yaml").read_text())
    script = daemonset["spec"]["template"]["spec"]["initContainers"][0]["command"][-1]
    script = re.sub(r"(?<=[ >])(?<!hostPath: )/(?=usr|opt|run|etc)", f"{tmp_path}/", script)

    libdir = "/usr/lib/x86_64-linux-gnu"
    shutil.copytree(installed.lib, f"{tmp_path}{libdir}", symlinks=True)
    shutil.copytree(installed.bin, tmp_path / "usr/bin")
    for directory in "etc/cdi", "run/cdi", "opt/ferry/lib":
        (tmp_path / directory).mkdir(parents=True)
    template = (rig.ROOT / "config/cdi/ferry.yaml.in").read_text()
    (tmp_path / "etc/cdi/ferry.yaml").write_text(
        template.replace("@libdir@", libdir).replace("@bindir@", "/usr/bin"))
    for _ in "first start", "restart":
        subprocess.run(["sh", "-ec", script], check=True)

    spec = yaml.safe_load((tmp_path / "run/cdi/ferry.yaml").read_text())
    paths = [mount["hostPath"] for mount in spec["devices"][0]["containerEdits"]["mounts"]]
    for path in *paths, "/opt/ferry/lib/ferry/compat/libnccl-net.so":
        assert path.startswith(("/opt/ferry/", "/run/ferry/")) and (tmp_path / path[1:]).exists()
