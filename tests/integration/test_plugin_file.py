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
def without_sanitizers():
    libraries = re.findall(r"NEEDED\s+(\S+)", output("objdump", "--private-headers"))
    if any("san.so" in name for name in libraries):
        pytest.skip("needs a build without sanitizers")


@pytest.mark.parametrize("file", [PLUGIN, PLUGIN.parents[1] / "ctl/ferryctl"], ids=lambda f: f.name)
def test_it_and_ferryctl_need_only_glibc_2_28(file):
    headers = subprocess.check_output(["objdump", "--private-headers", file], text=True)
    for library in re.findall(r"NEEDED\s+(\S+)", headers):
        assert re.match(r"ld-linux|lib(c|m|dl|pthread)\.so", library)
    versions = re.findall(r"\bGLIBC_(\S+)", headers)
    assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 28)


def test_a_newer_toolchain_would_not_change_that():
    names = [symbol.split("@")[0] for symbol in symbols("--undefined-only")]
    assert "pthread_create" in names
    assert [name for name in names if RENAMED_LATER.fullmatch(name)] == []


def test_it_exports_only_nccls_symbols():
    assert set(symbols("--defined-only")) == {
        "ncclProfiler_v5", "ncclGinPlugin_v11", "ncclGinPlugin_v13", "ncclRmaPlugin_v13",
        *(f"ncclNetPlugin_v{n}" for n in range(6, 13))}


def test_it_never_ends_the_job_or_takes_its_signals():
    names = {symbol.split("@")[0] for symbol in symbols("--undefined-only")}
    assert not names & {"exit", "_exit", "abort", "signal", "sigaction"}


def test_it_is_small(tmp_path):
    output("strip", "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 300 * 1024
