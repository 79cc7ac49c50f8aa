"""The metrics, the alert rules, the dashboard and the manual must agree, and suit Prometheus."""
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ALERTS = ROOT / "config/monitoring/alerts.yml"
DASHBOARD = ROOT / "config/monitoring/dashboard.json"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is missing")


@pytest.fixture(scope="module")
def sample():
    build = Path(os.environ.get("FERRY_BUILD", ROOT / "build"))
    return subprocess.check_output([build / "tests/metrics/print_sample"], text=True)


def promtool(*arguments, text=None):
    subprocess.run(["promtool", *arguments], input=text, text=True, check=True)


def names_in(text):
    return set(re.findall(r"\bferry_[a-z_]+", text))


@needs_promtool
def test_promtool_accepts_the_metrics(sample):
    promtool("check", "metrics", text=sample)


@needs_promtool
def test_alerts_fire_when_they_should():
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))


@needs_promtool
def test_promtool_accepts_the_dashboards_queries(tmp_path):
    rules = [
        {"record": f"panel{panel['id']}:{target['refId']}",
         "expr": target["expr"].replace("$__rate_interval", "1m")}
        for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]
    ]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules")


@pytest.mark.parametrize("path", [ALERTS, DASHBOARD], ids=lambda path: path.name)
def test_only_real_metrics_are_used(sample, path):
    used = names_in(path.read_text())
    assert used and used <= names_in(sample)


def test_the_manual_lists_exactly_the_metrics(sample):
    rows = re.findall(r"^\| `ferry_.*?\|", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert names_in("".join(rows)) == set(re.findall(r"# TYPE (\w+)", sample))
