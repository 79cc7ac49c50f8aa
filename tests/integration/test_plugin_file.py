"""The plugin must load in any container image, old or new."""
import os
import re
import subprocess
from pathlib import Path

import pytest

PLUGIN = Path(os.environ["FERRY_BUILD"]) / "client/nccl/libnccl-net-ferry.so"
# With the headers of glibc 2.38, these become symbols of that version, on any source.
RENAMED_LATER = re.compile(r"(__isoc\d+_)?(v?[fs]?w?scanf|(str|wcs)to(u?l|u?ll|[iu]max)|atol?[il])")


def output(*command):
    return subprocess.run([*command, PLUGIN], check=True, capture_output=True, text=True).stdout


def symbols(which):
    return output("nm", "--dynamic", "--format=just-symbols", which).split()


@pytest.fixture(autouse=True)
def needed():
    libraries = re.findall(r"NEEDED\s+(\S+)", output("objdump", "--private-headers"))
    if any("san.so" in name for name in libraries):
        pytest.skip("needs a build without sanitizers")
    return libraries


def test_it_needs_only_libc(needed):
    assert [name for name in needed if not name.startswith("ld-linux")] == ["libc.so.6"]


def test_it_needs_nothing_newer_than_glibc_2_34():
    versions = re.findall(r"\bGLIBC_(\S+)", output("objdump", "--private-headers"))
    assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 34)


def test_a_newer_toolchain_would_not_change_that():
    names = [symbol.split("@")[0] for symbol in symbols("--undefined-only")]
    assert "pthread_create" in names
    assert [name for name in names if RENAMED_LATER.fullmatch(name)] == []


def test_it_exports_only_nccls_symbols():
    assert set(symbols("--defined-only")) == {
        "ncclProfiler_v5", *(f"ncclNetPlugin_v{n}" for n in range(6, 13))}


def test_it_never_ends_the_job_or_takes_its_signals():
    names = {symbol.split("@")[0] for symbol in symbols("--undefined-only")}
    assert not names & {"exit", "_exit", "abort", "signal", "sigaction"}


def test_it_is_small(tmp_path):
    output("strip", "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 300 * 1024
