"""The RPMs' files, on glibc 2.28 and libraries as old as Rocky 8's."""

import re
import subprocess
import types

import rig

# What Rocky 8 and 9 both have.
LIBRARIES = {"ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0",
             "libgnutls.so.30", "libibverbs.so.1", "libmicrohttpd.so.12", "libsqlite3.so.0",
             "libsystemd.so.0", "libuv.so.1"}


def test_they_require_only_what_rocky_has(rpms):
    required = subprocess.check_output(["rpm", "--query", "--requires", "--package", *rpms],
                                       text=True)
    assert set(re.findall(r"^\S+\.so\.\d+", required, re.MULTILINE)) == LIBRARIES
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", required))) <= 28


def test_checked_data_crosses_two_daemons_that_keep_a_history(rpms, conda, glibc_2_28, tmp_path):
    subprocess.run(["rpm", "--install", "--root", tmp_path, "--nodeps", "--noscripts", *rpms],
                   check=True)
    libraries = conda("rocky-8", "sqlite=3.26", "libuv=1.41", "libsystemd0=249", "libmicrohttpd",
                      "rdma-core") / "lib"
    loader = [glibc_2_28 / "ld-2.28.so", "--inhibit-cache", "--library-path",
              f"{glibc_2_28}:{libraries}:{tmp_path}/usr/lib64"]
    programs = tmp_path / "usr/bin"
    build = types.SimpleNamespace(ferryd=programs / "ferryd", ferryctl=programs / "ferryctl")
    with rig.running_daemons(build, [[], []], entries=[loader] * 2) as (first, second):
        subprocess.run([*loader, programs / "ferry-bench", "--plugin=libnccl-net-ferry.so",
                        "--sizes=8,1M", "--seconds=0.05", "--check-all", "--second-runtime-dir",
                        second.directory], check=True,
                       env={"NCCL_NET": "ferry", "FERRY_RUNTIME_DIR": first.directory})
        with open(f"/proc/{second.process.pid}/maps") as maps:
            assert " /usr/lib" not in maps.read()
        assert rig.wait_until(lambda: second.ask("status")["jobs"] == 0, 60)
        received = second.ask("stats")["traffic"]["bytes_received"]
        second.stop()
        second.start()
        second.wait_until_ready()
        assert second.ask("totals")["accounts"][0]["traffic"]["bytes_received"] == received > 0
