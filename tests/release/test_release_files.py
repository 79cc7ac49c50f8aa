"""Settings files and snapshots from the release still open, and mean the same."""

import json
import re
import subprocess

import pytest

import released


def check_config(build, path):
    return subprocess.run([build.ferryd, "--check-config", "--config", path], text=True,
                          capture_output=True, timeout=60, check=False)


def require_opens(builds, path):
    for build in builds:
        checked = check_config(build, path)
        assert checked.returncode == 0, f"{build.ferryd}: {checked.stderr}"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding, mark", [
    ("cp1252", ""), *((name, mark) for name in ("utf-8", "utf-16-le", "utf-16-be")
                      for mark in ("", "\ufeff"))])
def test_the_sample_with_every_line_uncommented(release, today, tmp_path, encoding, mark, line_end):
    shipped = (released.SOURCE / "config/ferryd.conf").read_text()
    sample, settings = re.subn(r"^#(?=\w)", "", shipped, flags=re.MULTILINE)
    assert settings == 33
    path, text = tmp_path / "ferryd.conf", f"{mark}# caf\u00e9\n{sample}"
    path.write_text(text, encoding, newline=line_end)
    require_opens((release, today), path)

    # A mistake on the last line shows that the whole file was read.
    path.write_text(text.replace("level = info", "level = loud"), encoding, newline=line_end)
    refused, last_line = check_config(today, path), text.count("\n")
    assert refused.returncode == 1 and f"{path}:{last_line}: log.level" in refused.stderr


def test_every_documented_choice_and_both_ends_of_every_range(release, today, tmp_path):
    rows = re.findall(r"^\| `(\w+\.\w+)` \| `.*?` \| (?!weights)(\w.*?) \|",
                      (released.SOURCE / "docs/settings.md").read_text(), re.MULTILINE)
    assert len(rows) > 20
    for key, values in rows:
        for value in re.split(", | or | to ", values):
            (tmp_path / "ferryd.conf").write_text(f"{key} = {value}\n")
            require_opens((release, today), tmp_path / "ferryd.conf")


def contains(new, old):
    """Fields may be added, and prose may be reworded."""
    if isinstance(old, dict):
        return all(key in new and (key in ("reason", "remedy", "path")
                                   or contains(new[key], old[key])) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def test_a_snapshot_explains_the_same(nodes, release, today, tmp_path):
    released.run(*nodes.launcher(0), release.ferryctl, "snapshot", tmp_path)
    for topic, subjects in ("gid", "ports"), ("gdr", "pairs"):
        old, new = (json.loads(released.run(build.ferryctl, "explain", topic, "--json", "--sysfs",
                                            tmp_path)) for build in (release, today))
        assert old[subjects] or not nodes.emulator
        assert contains(new, old), (new, old)
