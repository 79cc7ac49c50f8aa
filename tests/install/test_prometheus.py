"""A real daemon's metrics and other output, while a job with a hostile name runs."""

import contextlib
import json
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request

import pytest

import rig

NAME, PLAIN_NAME = 'a"\\\n\x1b[2J}z', 'a"\\??[2J}z'
needs_prometheus = pytest.mark.skipif(not (shutil.which("prometheus") and shutil.which("promtool")),
                                      reason="prometheus is missing")


@contextlib.contextmanager
def reserved_address():
    """A server that sets SO_REUSEADDR can take it, but the kernel gives it to nobody else."""
    with socket.socket() as keeper:
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*keeper.getsockname())


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield
        finally:
            process.kill()


def get(url):
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(url, timeout=30) as answer:
        return answer.read().decode()


def ferryctl(daemon, *arguments):
    return subprocess.check_output([daemon.build.ferryctl, *arguments], text=True,
                                   env=daemon.build.job_environment(daemon))


@pytest.fixture(scope="module")
def address():
    with reserved_address() as reserved:
        yield reserved


@pytest.fixture(scope="module")
def daemon(installed, address, tmp_path_factory):
    job = shutil.copy(installed.ferry_bench, tmp_path_factory.mktemp("job") / NAME)
    with rig.running_daemons(installed, [[f"metrics.listen={address}"]]) as (started,):
        with running([job, "--tests", "latency,idle", "--sizes", "8", "--seconds", "120"],
                     env=installed.job_environment(started)):
            assert rig.wait_until(lambda: started.ask("stats")["traffic"]["messages_sent"], 30)
            yield started


@pytest.mark.parametrize("command", ["jobs", "conns", "events", "stats", "status", "metrics"])
def test_the_name_stays_plain_text(daemon, command):
    outputs = ferryctl(daemon, command), ferryctl(daemon, command, "--json")
    for text in *outputs, daemon.log.read_text():
        assert "\x1b" not in text and "\\u001b" not in text
        assert text.count("[2J") == text.count("??[2J")
    assert PLAIN_NAME in ferryctl(daemon, "jobs")


@needs_prometheus
def test_promtool_accepts_both_sources(daemon, address):
    for text in ferryctl(daemon, "metrics"), get(f"http://{address}/metrics"):
        assert "\nferry_send_latency_seconds_bucket{" in text
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


@needs_prometheus
def test_prometheus_scrapes(daemon, address, installed, tmp_path):
    (tmp_path / "prometheus.yml").write_text(json.dumps({
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(installed.prefix / "share/ferry/monitoring/alerts.yml")],
        "scrape_configs": [{"job_name": "ferry", "static_configs": [{"targets": [address]}]}],
    }))
    with reserved_address() as server, running([
            "prometheus", f"--config.file={tmp_path}/prometheus.yml",
            f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={server}"]):

        def query(expression):
            try:
                answer = get(f"http://{server}/api/v1/query?query={urllib.parse.quote(expression)}")
            except OSError:
                return []
            return json.loads(answer)["data"]["result"]

        assert rig.wait_until(lambda: query('up{job="ferry"} == 1'), 60)
        assert [job["metric"]["process"] for job in query("ferry_job_info")] == [PLAIN_NAME]
        assert query("histogram_quantile(0.5, ferry_send_latency_seconds_bucket) > 0")
