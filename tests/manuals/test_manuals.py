"""The generated files are current, the man pages are well formed, and no variable is left out."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]


def generate(root, *options):
    return subprocess.run([root / "scripts/generate", *options], text=True, capture_output=True,
                          check=False)


def test_the_generated_files_are_current():
    checked = generate(SOURCE, "--check")
    assert checked.returncode == 0, checked.stderr


def test_a_stale_file_is_named_with_the_remedy(tmp_path):
    for folder in "client", "config", "docs", "scripts":
        shutil.copytree(SOURCE / folder, tmp_path / folder)
    page = tmp_path / "docs/settings.md"
    page.write_text(page.read_text().replace("| `30s` |", "| `31s` |"))
    checked = generate(tmp_path, "--check")
    assert checked.returncode == 1
    assert "docs/settings.md" in checked.stderr and "run scripts/generate" in checked.stderr


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is missing")
def test_the_man_pages_are_well_formed():
    pages = [*SOURCE.glob("config/*.[1-8]"), *SOURCE.glob("client/*/*.[1-8]")]
    assert pages
    for page in pages:
        assert subprocess.check_output(["groff", "-man", "-ww", "-z", "-Tutf8", page], text=True,
                                       stderr=subprocess.STDOUT) == ""


def test_every_variable_that_the_client_names_is_documented():
    code = "".join(path.read_text() for folder in ("client", "common", "proto")
                   for path in (SOURCE / folder).rglob("*.[ch]"))
    names = set(re.findall(r'"((?:FERRY|NCCL)_[A-Z_]+)"', code))
    documented = re.findall(r"^\| `(\w+)` \|", (SOURCE / "docs/settings.md").read_text(),
                            re.MULTILINE)
    assert "FERRY_TIMEOUT" in names and names - set(documented) == set()


def test_the_sample_is_valid_with_every_line_uncommented(tmp_path):
    sample = (SOURCE / "config/ferryd.conf").read_text()
    (tmp_path / "ferryd.conf").write_text(re.sub(r"^#(?=\w)", "", sample, flags=re.MULTILINE))
    subprocess.run([Path(os.environ["FERRY_BUILD"]) / "daemon/ferryd", "--check-config", "--config",
                    tmp_path / "ferryd.conf"], check=True)


def test_every_error_code_is_documented_with_what_nccl_gets():
    table = re.findall(r'X\(ERROR_\w+, \d+, "(\w+)", FAILURE_(\w+)\)',
                       (SOURCE / "common/error.h").read_text())
    errors, faults = (SOURCE / "docs/errors.md").read_text().split("## Faults")
    documented = dict(re.findall(r"^\| `(\w+)` \| (\w+) \|", errors, re.MULTILINE))
    documented |= dict.fromkeys(re.findall(r"^\| `(\w+)` \|", faults, re.MULTILINE), "system")
    assert table and documented == {name: failure.lower() for name, failure in table}


def test_the_state_diagram_is_the_connections_machine():
    rows = re.findall(r'\[CONN_\w+\] = \{"(\w+)", \w+, (.*)\}',
                      (SOURCE / "daemon/conn/machine.c").read_text())
    edges = {(name, to.lower()) for name, leads in rows for to in re.findall(r"TO\((\w+)", leads)}
    drawn = re.findall(r"^ +(\w+) --> (\w+)", (SOURCE / "docs/protocol.md").read_text(),
                       re.MULTILINE)
    assert edges and set(drawn) == edges


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}


def test_every_link_between_pages_leads_somewhere():
    for page in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md"), *SOURCE.glob("tests/*/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"
