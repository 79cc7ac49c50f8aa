"""The cluster key: who gets in, and changing it under a running job."""

import os
import select
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest

from cluster import BUILD, KEY, Job, eventually

OTHER_KEY = "another key, for the tests, 9876543210"


def endpoint(node):
    host, port = node.address().split(":")
    return host, int(port)


def require_progress(job):
    for node in job.nodes:
        def sent():
            return node.json("jobs", "--job", job.tag)["jobs"][0]["traffic"]["messages_sent"]

        goal = sent() + 4
        eventually(lambda: sent() >= goal, "more traffic")


@contextmanager
def recording_proxy(target):
    """Yields its address, and what one caller sends through it and is sent."""
    sent, received = bytearray(), bytearray()

    def relay(listener):
        with listener.accept()[0] as near, socket.create_connection(target) as far:
            while not done.is_set():
                for ready in select.select([near, far], [], [], 0.05)[0]:
                    data = ready.recv(65536)
                    (sent if ready is near else received).extend(data)
                    (far if ready is near else near).sendall(data)

    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=relay, args=[listener], daemon=True)
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", sent, received
        done.set()
        thread.join()


def answer_to(node, data):
    with socket.create_connection(endpoint(node)) as connection:
        connection.sendall(data)
        answer = b""
        try:
            while more := connection.recv(65536):
                answer += more
        except ConnectionResetError:
            pass
        return answer


def refusal(node, words):
    return eventually(lambda: [each for each in node.events("refused") if words in each["text"]],
                      words)


def test_whoever_lacks_the_key_gets_nothing(cluster):
    near, far = cluster.start(2, KEY)
    [wrong], [keyless] = cluster.start(1, OTHER_KEY), cluster.start(1)
    job = Job(cluster, [near, far])

    assert "this node's key" in wrong.ctl("ping", far.address()).stdout
    assert refusal(far, "it has another key")[0]["error_code"] == "key"
    assert "may want a key" in keyless.ctl("ping", far.address()).stdout
    refusal(far, "it has no key")
    assert answer_to(near, b"GET / HTTP/1.0\r\n\r\n") == b""
    refusal(near, "it has no key")
    assert answer_to(near, b"\x16\x03\x01\x00\x40" + b"\x01\0\0\x3c" + bytes(60)) == b""
    refusal(near, "handshake failed")

    with recording_proxy(endpoint(far)) as (address, sent, received):
        assert near.ctl("ping", address).returncode == 0
    assert far.json("status")["version"].encode() not in sent + received
    assert len(answer_to(far, sent)) < len(received)
    refusal(far, "handshake failed")

    require_progress(job)
    assert near.json("stats")["resumes"] == far.json("stats")["resumes"] == 0


def test_a_key_is_introduced_and_changed_node_by_node(cluster):
    nodes = cluster.start(3)
    job = Job(cluster, nodes)
    for lines in [KEY, "none"], [KEY], [OTHER_KEY, KEY], [OTHER_KEY]:
        for node in nodes:
            node.write_keys(*lines)
            node.reload()
            if node is nodes[0]:
                node.restart()
            require_progress(job)
    [old] = cluster.start(1, KEY)
    assert all(old.ctl("ping", node.address()).returncode == 1 for node in nodes)


def test_a_key_that_is_taken_out_loses_its_channels(cluster):
    near, far = cluster.start(2, KEY)
    Job(cluster, [near, far])
    far.write_keys(OTHER_KEY)
    far.reload()
    refusal(far, "it has another key")


def test_a_channel_with_no_key_takes_no_orders(cluster):
    [near], [far] = cluster.start(1, KEY), cluster.start(1)
    near.write_keys(KEY, "none")
    near.reload()
    assert near.ctl("ping", far.address()).returncode == 0
    [finding] = near.json("check", f"{near.address()},{far.address()}")["findings"]
    assert finding["host"] == far.address() and "has no key" in finding["text"]


def check_config(tmp_path, data, mode=0o600):
    path = tmp_path / "key"
    path.write_bytes(data)
    path.chmod(mode)
    return subprocess.run([BUILD / "daemon/ferryd", "--config", os.devnull, "--check-config",
                           f"-opeers.key_file={path}"], capture_output=True, text=True)


@pytest.mark.parametrize("data, mode, words", [
    (KEY.encode(), 0o644, "chmod 600"), (KEY.encode(), 0o640, "chmod 600"),
    (b"", 0o600, "holds no key"), (b"none\n", 0o600, "holds no key"),
    (b"# ours\nsecret\n", 0o600, "key:2: a key has 32"), (bytes(range(32)) * 2, 0o600, "base64"),
    ((KEY + "\n").encode() * 5, 0o600, "4 keys at most")], ids=range(7))
def test_a_bad_key_file_is_refused(tmp_path, data, mode, words):
    done = check_config(tmp_path, data, mode)
    assert done.returncode == 1 and words in done.stderr and "secret" not in done.stderr


def test_a_key_is_the_same_however_it_was_saved(cluster):
    near, far = cluster.start(2, KEY)
    for encoding in "utf-8-sig", "utf-16":
        far.dir.with_suffix(".key").write_bytes(f"# ours\r\n {KEY} \r\n\r\n".encode(encoding))
        far.restart()
        assert far.ctl("ping", near.address()).returncode == 0


def test_a_bad_file_at_a_reload_keeps_the_old_key(cluster):
    near, far = cluster.start(2, KEY)
    far.dir.with_suffix(".key").chmod(0o644)
    far.daemon.send_signal(signal.SIGHUP)
    eventually(lambda: far.events("error"), "the error")
    assert near.ctl("ping", far.address()).returncode == 0
