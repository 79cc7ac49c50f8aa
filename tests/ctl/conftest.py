"""ferryctl in a clean environment, and a mock daemon that answers what a test tells it to."""

import importlib
import json
import os
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from google.protobuf import json_format

SOURCE = Path(__file__).resolve().parents[2]


class Ctl:
    def __init__(self, runtime):
        self.runtime = runtime
        self.program = Path(os.environ["FERRY_BUILD"]).resolve() / "client/ctl/ferryctl"
        self.prefix = []
        self.env = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", "TZ": "UTC",
                    "NCCL_CONF_FILE": os.devnull, "FERRY_RUNTIME_DIR": str(runtime)}

    def start(self, *arguments, **env):
        return subprocess.Popen(
            [*self.prefix, self.program, *arguments], env=self.env | env, text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def __call__(self, *arguments, status=0, **env):
        with self.start(*arguments, **env) as process:
            try:
                out, err = process.communicate(timeout=60)
            finally:
                process.kill()
        assert process.returncode == status, out + err
        assert "Sanitizer" not in err and "runtime error" not in err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, *arguments, **options):
        return json.loads(self("--json", *arguments, **options).stdout)


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        daemon = self.server.mock
        while header := self.rfile.read(4):
            request = daemon.pb.Request.FromString(self.rfile.read(struct.unpack("<I", header)[0]))
            daemon.requests.append(request)
            reply = daemon.respond(request)
            if isinstance(reply, bytes):
                self.wfile.write(reply)
                return
            body = json_format.ParseDict(reply, daemon.pb.Reply()).SerializeToString()
            self.wfile.write(struct.pack("<I", len(body)) + body)


class MockDaemon:
    """Answers from `report`, a dictionary shaped like the message."""

    def __init__(self, runtime, pb):
        self.runtime, self.pb = runtime, pb
        self.requests, self.servers = [], {}
        self.status = {"version": "0.1.0", "pid": 7, "healthy": True, "fabric": "roce",
                       "maps_host_memory": True, "gpu_mode": "auto"}
        self.report = {"status": self.status, "stats": {}}
        self.rails = []
        for name in "admin.sock", "client/ferry.sock":
            server = socketserver.UnixStreamServer(str(runtime / name), Handler)
            server.mock = self
            self.servers[name] = server
            threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()

    def respond(self, request):
        return self.answer(request)

    def answer(self, request):
        if request.HasField("ping"):
            return {"ping": {"rails": self.rails}}
        if request.HasField("drain"):
            self.status["draining"] = request.drain.on
            return {"report": {"status": self.status}}
        report = {key: part for key, part in self.report.items() if getattr(request.query, key)}
        report["events"] = [event for event in report.get("events", [])
                            if event["id"] > request.query.events_after]
        return {"report": report}

    def stop(self):
        """Leaves the socket files, as a crash does."""
        while self.servers:
            server = self.servers.popitem()[1]
            server.shutdown()
            server.server_close()


@pytest.fixture(scope="session")
def bindings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bindings")
    subprocess.run(["protoc", f"--python_out={directory}", "admin.proto", "client.proto",
                    "local.proto"], cwd=SOURCE / "proto", check=True)
    return directory


@pytest.fixture
def ctl():
    # Not tmp_path, which can be too long for a socket's address.
    with tempfile.TemporaryDirectory(prefix="ferryctl-") as runtime:
        (Path(runtime) / "client").mkdir()
        yield Ctl(Path(runtime))


@pytest.fixture
def daemon(ctl, bindings, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(bindings), *sys.path])
    mock = MockDaemon(ctl.runtime, importlib.import_module("local_pb2"))
    yield mock
    mock.stop()
