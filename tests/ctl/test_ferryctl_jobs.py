"""env, run, and doctor's view of a job's environment."""

import ctypes.util
import json
import shutil
import signal
import subprocess

import pytest

PLUGIN = "libnccl-net-ferry.so"
not_installed = pytest.mark.skipif(ctypes.util.find_library("nccl-net-ferry") is not None,
                                   reason="a plugin is installed on this machine")


@pytest.fixture
def plugins(ctl, tmp_path):
    """Moves ferryctl to a tree of its own, and returns the directory of the plugins there."""
    built = ctl.program.parents[2] / "tests/ctl"
    directory = tmp_path / "it's here/nccl"
    directory.mkdir(parents=True)
    (directory.parent / "ctl").mkdir()
    ctl.program = shutil.copy(ctl.program, directory.parent / "ctl")
    shutil.copy(built / "libnamed-ferry.so", directory / PLUGIN)
    shutil.copy(built / "libnamed-other.so", directory / "libnccl-net-bar.so")
    return directory


@pytest.fixture
def job(ctl, plugins):
    ctl.env |= {"NCCL_NET_PLUGIN": "ferry", "NCCL_NET": "ferry", "NCCL_NET_PLUGIN_REF_COUNT": "1",
                "LD_LIBRARY_PATH": str(plugins)}


def findings(ctl, check, **env):
    """Those that are not "ok", as text. The exit status also depends on this machine's hardware."""
    out = ctl.start("doctor", "--json", **env).communicate(timeout=60)[0]
    found = [each for each in json.loads(out)["findings"]
             if each["check"] == check and each["level"] != "ok"]
    assert all(each["remedy"] for each in found)
    return "\n".join("{level}: {cause}: {remedy}".format(**each) for each in found)


@not_installed
def test_env_is_for_a_shell_to_read(ctl, plugins):
    script = ctl("env", LD_LIBRARY_PATH="/x").stdout + "printenv NCCL_NET LD_LIBRARY_PATH"
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"ferry\n{plugins}:/x\n"
    assert ctl.json("env", LD_LIBRARY_PATH="")["LD_LIBRARY_PATH"] == str(plugins)
    (plugins / PLUGIN).unlink()
    assert PLUGIN in ctl("env", status=1).stderr


def test_env_sets_only_what_is_needed(ctl, job):
    assert ctl.json("env", FERRY_RUNTIME_DIR="") == {
        "NCCL_NET_PLUGIN": "ferry", "NCCL_NET": "ferry", "NCCL_NET_PLUGIN_REF_COUNT": "1"}
    assert ctl.json("env", "--runtime-dir", "here")["FERRY_RUNTIME_DIR"].endswith("/here")


def test_run_passes_on_arguments_and_status(ctl, daemon, plugins):
    result = ctl("run", "sh", "-c", 'echo "$NCCL_NET $0"; exit 3', "--json", status=3)
    assert result.stdout == "ferry --json\n" and "carried nothing" in result.stderr
    ctl("run", "--", "sh", "-c", "kill -KILL $$", status=137)
    assert "cannot run" in ctl("run", "--", plugins / "none", status=127).stderr
    ctl("run", "--", plugins, status=126)
    ctl("run", "--", status=2)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_run_passes_on_signals(ctl, plugins, name):
    script = (f"import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIG{name}]);"
              f"print(flush=True); exit(9 if s.sigtimedwait([s.SIG{name}], 60) else 1)")
    with ctl.start("run", "--", "/usr/bin/python3", "-c", script) as process:
        process.stdout.readline()
        process.send_signal(getattr(signal, f"SIG{name}"))
        assert "no daemon" in process.communicate(timeout=90)[1]
    assert process.returncode == 9


def test_run_sums_its_own_processes(ctl, daemon, plugins):
    tags = set()

    def with_jobs(request):
        tag = (ctl.runtime / "tag").read_text().strip()
        tags.add(tag)
        mine = {"tag": tag, "state": "ended", "ways": {"host_mapped": 2},
                "traffic": {"bytes_sent": 1024, "bytes_received": 512}}
        daemon.report["jobs"] = [mine, mine | {"tag": "another"}, mine | {"last_error": "a\x1b"}]
        return daemon.answer(request)

    daemon.respond = with_jobs
    (ctl.runtime / "admin.sock").unlink()
    command = ["--", "sh", "-c", 'echo "$FERRY_TAG" >"$FERRY_RUNTIME_DIR/tag"']
    error = ctl("run", *command).stderr
    assert "sent 2 KiB and received 1 KiB over roce for 2 processes" in error
    assert "4 host mapped" in error and "last error: a?" in error
    assert json.loads(ctl("run", "--json", *command).stderr)["traffic"]["bytes_sent"] == 2048
    assert len(tags) == 2


def test_doctor_accepts_what_run_sets(ctl, daemon, plugins):
    out = ctl.start("run", "--", ctl.program, "doctor").communicate(timeout=60)[0]
    assert "plugin: NCCL will load" in out and "remedy" not in out


def test_doctor_names_the_missing_file_and_socket(ctl, job):
    assert "libnccl-net-foo.so" in findings(ctl, "plugin", NCCL_NET_PLUGIN="foo")
    assert findings(ctl, "plugin") == ""
    assert f"{ctl.runtime}/client/ferry.sock" in ctl("doctor", status=1).stdout


def test_doctor_follows_nccls_search(ctl, job, plugins):
    (plugins / "ferry").mkdir()
    (plugins / "libnccl-net-ofi.so").symlink_to(PLUGIN)
    (plugins / "libnccl-net-cut.so").write_bytes(b"\x7fELF")
    for name in "ferry", "ofi", "foo,ferry", PLUGIN, str(plugins / PLUGIN):
        assert findings(ctl, "plugin", NCCL_NET_PLUGIN=name) == ""
    assert "is not Ferry" in findings(ctl, "plugin", NCCL_NET_PLUGIN="bar,ferry")
    assert "libnccl-net-cut.so" in findings(ctl, "plugin", NCCL_NET_PLUGIN="cut")
    assert "NCCL_NET=Socket" in findings(ctl, "plugin", NCCL_NET="Socket")
    del ctl.env["NCCL_NET"]
    assert "in silence" in findings(ctl, "plugin")


@not_installed
def test_doctor_says_where_the_plugin_is(ctl, job, plugins):
    assert f"add {plugins} to LD_LIBRARY_PATH" in findings(ctl, "plugin", LD_LIBRARY_PATH="")


@pytest.mark.parametrize("variable, text", [
    ("NCCL_IB_GID_INDEX=3", "note: NCCL_IB_GID_INDEX=3 is ignored"),
    ("NCCL_IB_HCA=mlx5", "nics.include"), ("NCCL_NET_GDR_LEVEL=0", "turns GPUDirect off"),
    ("NCCL_NET_GDR_LEVEL=phb", "in capitals"), ("NCCL_NET_GDR_LEVEL=PHB", ""),
    ("NCCL_PROTO=Simple,ll128", "error"), ("NCCL_PROTO=^LL128", ""), ("NCCL_PROTO=LL", ""),
    ("NCCL_PROTO=LL;allreduce:LL128", "error"), ("FERRY_FALLBACK=1", "warning"),
    ("FERRY_FALLBACK=True", "warning"), ("FERRY_FALLBACK=yes", "warning"), ("FERRY_FALLBACK=0", ""),
    ("FERRY_TIMEOUT=soon", "warning"), ("FERRY_TIMEOUT=2.5", ""), ("FERRY_TIMEOUT=30s", ""),
    ("FERRY_TIMEOUT=1e3", ""), ("FERRY_TIMEOUT=-1", "warning"), ("FERRY_CLASS=batch", "")])
def test_doctor_judges_variables(ctl, daemon, job, variable, text):
    daemon.report["nics"] = [{"name": "n", "usable": True, "order": "LL"}]
    found = findings(ctl, "variables", **dict([variable.split("=")]))
    assert text in found if text else found == ""


def test_doctor_reads_nccls_file(ctl, job, tmp_path):
    (tmp_path / "conf").write_text("#NCCL_IB_TC=1\nNCCL_IB_SL=2\nNCCL_NET=IB\n")
    ctl.env["NCCL_CONF_FILE"] = str(tmp_path / "conf")
    assert "NCCL_IB_SL=2" in findings(ctl, "variables")
    assert "NCCL_IB_TC" not in findings(ctl, "variables") and findings(ctl, "plugin") == ""


def test_doctor_relays_the_daemons_troubles(ctl, daemon, job):
    daemon.status |= {"healthy": False, "problems": ["too few NICs"], "draining": True,
                      "memlock_bytes": 8 << 20, "maps_host_memory": False,
                      "host_memory_reason": "no privilege", "nics_usable": 1, "nics_found": 2}
    daemon.report["nics"] = [
        {"name": "a", "reason": "uverbs1: Permission denied"},
        {"name": "spare", "reason": "nics.exclude names it", "left_out": True},
        {"name": "b", "usable": True, "fabric": "roce", "address": "fe80::1", "flaps": 2,
         "pci_path": "/sys/devices/none",
         "gpu_mechanisms": [{"name": "dmabuf", "reason": "Operation not supported"}]}]
    text = ctl("doctor", status=1).stdout
    for words in ["too few NICs", "undrain", "memlock limit is 8 MiB", "CAP_SYS_PTRACE",
                  "warning  nics: a is not used: uverbs1: Permission denied", "b is down",
                  "note     nics: spare is not used", "[nics] settings and restart",
                  "2 flaps", "not routable", "mount /sys", "dmabuf: Operation not supported"]:
        assert words in text


def test_env_and_doctor_say_what_the_platform_gives_and_what_wins(ctl, daemon, plugins):
    daemon.status["platform"] = {
        "name": "p5", "product": "p5.48xlarge", "latency_us": 75, "variables": [
            {"name": "NCCL_BUFFSIZE", "value": "8388608", "reason": "tuning"},
            {"name": "NCCL_NET_FORCE_MERGE", "value": "a,b", "reason": "joining"}]}
    shown = ctl("env", NCCL_NET_MERGE_LEVEL="LOC")
    assert "NCCL_BUFFSIZE" not in shown.stdout
    # Its status depends on the machine.
    with ctl.start("--json", "doctor", NCCL_NET_MERGE_LEVEL="LOC") as doctor:
        findings = json.loads(doctor.communicate(timeout=60)[0])["findings"]
    for text in shown.stderr, " ".join(finding["cause"] for finding in findings):
        assert "the platform is p5" in text and "75 us" in text
        assert "sets NCCL_BUFFSIZE (tuning) to 8388608" in text
        assert "your NCCL_NET_MERGE_LEVEL wins over NCCL_NET_FORCE_MERGE=a,b" in text
