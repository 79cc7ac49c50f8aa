"""The commands that ask the daemon, their output, and each way in which asking can fail."""

import json
import os
import re
import socket

import pytest

HOSTILE = 'a"b\n\x1b[2J\x9b\u202e\tc'
PLAIN = 'a"b??[2J??????c'


def rows(result):
    return [re.split(r"\s{2,}", line.strip()) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("arguments, text", [
    ("", "name a command"), ("statsu", '"statsu"'), ("status extra", '"extra"'),
    ("status --follow", "does not take --follow"), ("status --nope", "--nope"),
    ("ping", "HOST"), ("drain --timeout", "needs a value"), ("drain --timeout -1", '"-1"'),
    ("drain --timeout nan", '"nan"'), ("explain", "gid or gdr"), ("ping 127.0.0.1:0", "65535"),
    ("ping 127.0.0.1:70000", "65535"), ("ping [::1", "HOST:PORT"), ("ping [::1]5", "HOST:PORT"),
    ("status --runtime-dir=", "empty"), ("why --job=", "empty"), ("jobs --since 5", '"5"'),
    ("jobs --since 2025-13-01", "2025-13-01"), ("events --since 14:30x", "14:30x"),
    ("status --job 1", "does not take --job"),
])
def test_wrong_usage(ctl, arguments, text):
    assert text in ctl(*arguments.split(), status=2).stderr


def test_help(ctl):
    assert "undrain" in ctl("--help").stdout
    assert ctl("help", "ping").stdout == ctl("ping", "--help").stdout
    assert ctl("--version").stdout.startswith("ferryctl ")


def test_json_has_every_field(ctl, daemon):
    daemon.report |= {"nics": [{"gid_index": -1}], "jobs": [{"pinned_bytes": 2**64 - 1}],
                      "connections": [{"nics": ["a", "b"]}], "events": [{"id": 1}]}
    daemon.report["stats"] = {"worker_bytes": [1, 2**40]}
    report = daemon.pb.Reply.DESCRIPTOR.fields_by_name["report"].message_type
    shown = {key: ctl.json(key) for key in ("status", "stats")}
    for key in "nics", "jobs", "connections", "events":
        [shown[key]] = ctl.json(key.replace("connections", "conns"))[key]
    for key, message in shown.items():
        assert set(message) == set(report.fields_by_name[key].message_type.fields_by_name.keys())
    assert shown["nics"]["gid_index"] == -1 and shown["nics"]["usable"] is False
    assert shown["jobs"]["pinned_bytes"] == 2**64 - 1
    assert shown["jobs"]["traffic"]["bytes_sent"] == 0
    assert shown["connections"]["nics"] == ["a", "b"]
    assert shown["stats"]["worker_bytes"] == [1, 2**40]


def test_an_unhealthy_status_exits_1(ctl, daemon):
    assert "is healthy" in ctl("status").stdout
    daemon.status |= {"healthy": False, "problems": ["1 of 2 usable"]}
    assert "problem: 1 of 2 usable" in ctl("status", status=1).stdout
    assert ctl.json("status", status=1)["healthy"] is False


def test_tables_use_human_units_and_line_up(ctl, daemon):
    daemon.report["nics"] = [
        {"name": "mlx5_10", "usable": True, "speed_mbps": 400000, "bytes_sent": 3 << 29},
        {"name": "é", "reason": "the port is down", "speed_mbps": 2500, "bytes_sent": 1048575}]
    header, first, second, note = ctl("nics").stdout.splitlines()
    assert first.index("400 Gb/s") == second.index("2.5 Gb/s") == header.index("SPEED") - 3
    assert "1.5 GiB" in first and "1.0 MiB" in second and "DOWN" in first
    assert note == "é is not used: the port is down"


def test_stats_reads_the_histogram(ctl, daemon):
    daemon.report["stats"] = {
        "send_latency": {"bounds_ns": [1000, 8000], "counts": [10, 88, 2], "sum_ns": 450000}}
    assert ["Send latency", "mean 4.5 us, median up to 8 us, p99 over 8 us"] in rows(ctl("stats"))


@pytest.mark.parametrize("command", ["status", "nics", "jobs", "conns", "events", "ping ::1"])
@pytest.mark.parametrize("form", ["", "--json"])
def test_outside_text_stays_plain(ctl, daemon, command, form):
    daemon.status["warnings"] = [HOSTILE]
    daemon.rails = [{"nic": HOSTILE, "ok": True}]
    daemon.report |= {
        "nics": [{"name": HOSTILE, "reason": HOSTILE}], "events": [{"id": 1, "text": HOSTILE}],
        "jobs": [{"process": HOSTILE, "container": HOSTILE, "last_error": HOSTILE}],
        "connections": [{"peer": HOSTILE, "error": HOSTILE}]}
    out = ctl(*command.split(), *form.split()).stdout
    assert (json.dumps(PLAIN) if form else PLAIN) in out
    assert out.replace("\n", "").isprintable()


def test_metrics_keep_their_lines(ctl, daemon):
    daemon.report["metrics"] = 'a{b="\x1b"} 1\nc 2\n'
    assert ctl("metrics").stdout == ctl.json("metrics")["metrics"] == 'a{b="?"} 1\nc 2\n'


def test_lifetime_totals_make_no_straggler(ctl, daemon):
    def receive(peer, job, sender, wire):
        return {"peer": peer, "job": job, "direction": "receive", "nics": ["n"],
                "waiting_for_sender_ns": sender * 10**9, "waiting_for_wire_ns": wire * 10**9}

    daemon.report["connections"] = [
        *[receive("a", 1, 2, 1)] * 8, receive("b", 1, 1, 3), receive("a", 2, 9, 1), {"peer": ""}]
    assert rows(ctl("conns"))[1:] == [
        ["a", "receive", "1", "n", "-", "8", "0 B", "24 s", "67%", "0%", "33%", "the peer's job"],
        ["b", "receive", "1", "n", "-", "1", "0 B", "4 s", "25%", "0%", "75%", "the wire"],
        ["a", "receive", "2", "n", "-", "1", "0 B", "10 s", "90%", "0%", "10%", "the peer's job"],
        ["1 connection with no peer yet"]]


@pytest.mark.parametrize("text, unix", [
    ("2025-03-01", 1740787200), ("2025-03-01 14:30", 1740839400),
    ("2025-03-01T14:30:05", 1740839405)])
def test_since_takes_a_local_time(ctl, daemon, text, unix):
    ctl("jobs", "--since", text)
    assert daemon.requests[-1].recall.since_unix_ms == unix * 1000


def test_following_events_survives_a_restart(ctl, daemon):
    daemon.report["events"] = [{"id": 1, "text": "one"}, {"id": 2, "text": "two"}]
    with ctl.start("events", "--follow") as process:
        try:
            assert process.stdout.readline().endswith("one\n")
            assert process.stdout.readline().endswith("two\n")
            daemon.respond = lambda request: b""
            assert "waiting for it to return" in process.stderr.readline()
            daemon.report = {"status": {"pid": 8}, "events": [{"id": 1, "text": "three"}]}
            daemon.respond = daemon.answer
            assert process.stdout.readline().endswith("three\n")
        finally:
            process.kill()


def test_drain_waits_for_jobs(ctl, daemon):
    def one_job_fewer(request):
        daemon.status["jobs"] -= 1
        return daemon.answer(request)

    daemon.status["jobs"] = 3
    assert "3 jobs still running" in ctl("drain", "--timeout", "1ms", status=1).stderr
    assert ctl.json("undrain")["draining"] is False
    daemon.respond = one_job_fewer
    assert "Drained" in ctl("drain").stdout
    assert daemon.status["jobs"] == 0 and daemon.status["draining"]


def test_a_drain_that_is_undone_fails(ctl, daemon):
    daemon.respond = lambda request: {
        "report": {"status": {"jobs": 1, "draining": request.HasField("drain")}}}
    assert "ended by undrain" in ctl("drain", status=1).stderr


@pytest.mark.parametrize("target, address", [
    ("localhost", "127.0.0.1:7483"), ("127.0.0.1:9", "127.0.0.1:9"), ("::1", "[::1]:7483"),
    ("[::1]", "[::1]:7483"), ("[::1]:9", "[::1]:9")])
def test_ping_sends_a_numeric_address(ctl, daemon, target, address):
    if target == "localhost" and not os.path.exists("/etc/hosts"):
        pytest.skip("without /etc/hosts, localhost has no address")
    daemon.rails = [{"nic": "a", "remote_nic": "b", "ok": True, "round_trip_ns": 12500}]
    assert rows(ctl("ping", target))[1] == ["a", "b", "12.5 us", "ok"]
    assert daemon.requests[-1].ping.address == address


def test_ping_fails_with_any_rail(ctl, daemon):
    assert "no rail" in ctl("ping", "::1", status=1).stderr
    daemon.rails = [{"ok": True}, {"reason": "no route"}]
    assert "FAILED: no route" in ctl("ping", "::1", status=1).stdout


def test_top_gives_rates(ctl, daemon):
    def two_seconds_on(request):
        step = len(daemon.requests)
        daemon.status["uptime_ms"] = 2000 * step
        daemon.report["nics"] = [{"name": "n", "usable": True, "bytes_sent": 10**9 * step}]
        daemon.report["jobs"] = [
            {"id": 3, "state": "running", "traffic": {"bytes_received": 250 * step}},
            {"id": 2, "state": "ended"}]
        return daemon.answer(request)

    daemon.respond = two_seconds_on
    assert ctl.json("top") == {
        "nics": [{"name": "n", "send_bits_per_second": 4 * 10**9, "receive_bits_per_second": 0}],
        "jobs": [{"id": 3, "send_bits_per_second": 0, "receive_bits_per_second": 1000}]}


def test_a_container_can_read_but_not_command(ctl, daemon):
    (ctl.runtime / "admin.sock").unlink()
    assert ctl.json("status")["pid"] == 7
    assert "only your own jobs" in ctl("jobs").stderr
    for command in "drain", "events", "metrics":
        assert "on the host" in ctl(command, status=1).stderr
    assert "one above" in ctl("nics", "--runtime-dir", ctl.runtime / "client", status=1).stderr


def test_no_daemon(ctl):
    error = ctl("status", status=1).stderr
    assert f"no daemon: {ctl.runtime}/" in error and "systemctl start" in error


def test_a_stale_socket(ctl, daemon):
    daemon.stop()
    assert "stale socket" in ctl("status", status=1).stderr


def test_no_permission(ctl, daemon):
    if os.geteuid() == 0:
        ctl.prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    (ctl.runtime / "admin.sock").chmod(0)
    assert "daemon's group" in ctl("drain", status=1).stderr
    assert ctl.json("status")["pid"] == 7


def test_a_silent_daemon(ctl):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(ctl.runtime / "admin.sock"))
        listener.listen()
        assert "did not answer in 50 ms" in ctl("nics", "--timeout=0.05", status=1).stderr


@pytest.mark.parametrize("reply, text", [
    (b"", "hung up"), (b"HTTP/1.1 400", "no sense"), ({"report": {}}, "no sense"),
    ({"ping": {}}, "no sense"), ({"error": HOSTILE}, PLAIN)])
def test_a_wrong_answer(ctl, daemon, reply, text):
    daemon.respond = lambda request: reply
    assert text in ctl("status", status=1).stderr
