"""The manifests on a real kube-apiserver, and the device plugin under a real kubelet. No pod runs,
since there is no image."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import tempfile
import urllib.request

import pytest
import yaml

import rig
from sandbox import ADDRESS, Sandbox, needs_namespaces

pytestmark = needs_namespaces
FILES = rig.ROOT / "config/kubernetes"
TOKEN = "a-token-for-this-test"


class Kubernetes:
    def __init__(self, sandbox, programs):
        self.sandbox, self.programs, home = sandbox, programs, sandbox.directory
        (home / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
        (home / "kubeconfig").write_text(json.dumps({
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443",
                                                   "insecure-skip-tls-verify": True}}],
            "users": [{"name": "u", "user": {"token": TOKEN}}], "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}]}))
        sandbox.run("openssl", "genrsa", "-out", "key")
        sandbox.start("etcd", programs / "etcd", "--data-dir=etcd")
        sandbox.start(
            "apiserver", programs / "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}", "--cert-dir=certificates", "--token-auth-file=tokens",
            "--service-account-key-file=key", "--service-account-signing-key-file=key",
            "--service-account-issuer=test", "--allow-privileged", "--watch-cache=false",
            "--disable-admission-plugins=ServiceAccount")
        sandbox.eventually(lambda: self.kubectl("get", "--raw=/readyz", check=False).stdout == "ok")

    def kubectl(self, *arguments, **options):
        return self.sandbox.run(self.programs / "kubectl", "--kubeconfig=kubeconfig",
                                "--cache-dir=cache", *arguments, **options)

    def create(self, namespace, manifest, **options):
        return self.kubectl("create", f"--namespace={namespace}", "--validate=strict",
                            "--warnings-as-errors", "--filename=-", input=json.dumps(manifest),
                            **options)


@pytest.fixture(scope="module")
def kubernetes(conda):
    subprocess.run([rig.ROOT / "scripts/install-packages", "fleet"], check=True)
    prefix = conda("kubernetes", "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")
    with tempfile.TemporaryDirectory(prefix="ferry-") as home, Sandbox(home) as sandbox:
        cluster = Kubernetes(sandbox, prefix / "bin")
        cluster.kubectl("create", "namespace", "jobs")
        cluster.kubectl("label", "namespace", "jobs", "pod-security.kubernetes.io/enforce=baseline")
        yield cluster


@pytest.fixture
def template():
    *_, daemonset = yaml.safe_load_all((FILES / "daemonset.yaml").read_text())
    return daemonset["spec"]["template"]


@pytest.fixture
def job():
    return yaml.safe_load((FILES / "job-pod.yaml").read_text())


def test_the_daemonset_and_its_pod_are_accepted(kubernetes, template):
    kubernetes.kubectl("apply", "--validate=strict", "--warnings-as-errors", "--filename",
                       FILES / "daemonset.yaml")
    template["metadata"]["name"] = "ferryd"
    kubernetes.create("ferry", {"apiVersion": "v1", "kind": "Pod", **template})


def test_baseline_pod_security_takes_the_job_and_would_refuse_a_host_path(kubernetes, job):
    kubernetes.create("jobs", job)
    job["spec"]["volumes"] = [{"name": "socket", "hostPath": {"path": "/run/ferry/client"}}]
    assert "violates PodSecurity" in kubernetes.create("jobs", job, check=False).stderr


def start_kubelet(kubernetes):
    sandbox = kubernetes.sandbox
    (sandbox.directory / "kubelet.json").write_text(json.dumps({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "cgroupsPerQOS": False, "enforceNodeAllocatable": [], "failSwapOn": False,
        "evictionHard": {"memory.available": "1Mi"}, "makeIPTablesUtilChains": False,
        "localStorageCapacityIsolation": False, "podLogsDir": "/var/lib/pods"}))
    sandbox.start("kubelet", "sh", "-c", 'echo $$ >kubelet.pid; exec "$@"', "-",
                  kubernetes.programs / "kubelet", "--config=kubelet.json",
                  "--kubeconfig=kubeconfig", "--hostname-override=node0", f"--node-ip={ADDRESS}")


def test_the_kubelet_gives_the_job_the_cdi_device(kubernetes, job, installed):
    sandbox = kubernetes.sandbox
    # The kubelet would otherwise change this machine's kernel settings, and leave files on it.
    sandbox.run("sh", "-ec", """
        for path in /var/lib /var/log /run /opt /proc/sys/vm; do mount -t tmpfs none $path; done
        echo 1 >/proc/sys/vm/overcommit_memory; echo 0 >/proc/sys/vm/panic_on_oom
        for name in panic panic_on_oops keys/root_maxkeys keys/root_maxbytes; do
            mount --bind "$(mktemp -p /run)" /proc/sys/kernel/$name; echo 0 >/proc/sys/kernel/$name
        done
        : >containerd.toml; mkdir -p /var/lib/kubelet/device-plugins""")
    sandbox.run("protoc", f"--proto_path={FILES}", "--python_out=.", "device_plugin.proto")
    sandbox.start("plugin", FILES / "device_plugin.py", env=os.environ | {"PYTHONPATH": "."})
    sandbox.start("containerd", "containerd", "--config=containerd.toml")
    sandbox.eventually(lambda: not sandbox.run("ctr", "version", check=False).returncode)

    def offers():
        return (sandbox.directory / "plugin.log").read_text().count("offering")

    start_kubelet(kubernetes)
    sandbox.eventually(offers)
    sandbox.run("sh", "-c", 'kill -KILL "$(cat kubelet.pid)"')
    sandbox.servers["kubelet"].wait()
    start_kubelet(kubernetes)
    sandbox.eventually(lambda: offers() == 2)
    sandbox.eventually(lambda: kubernetes.kubectl(
        "get", "node", "node0", r"--output=jsonpath={.status.allocatable.ferry\.local/net}",
        check=False).stdout == "256")

    job["metadata"]["name"], job["spec"]["nodeName"] = "placed", "node0"
    del job["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    kubernetes.create("jobs", job)

    def allocations():
        saved = sandbox.run("cat", "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
        return json.loads(saved.stdout)["Data"]["PodDeviceEntries"]

    sandbox.eventually(allocations)
    spec = yaml.safe_load((installed.etc / "cdi/ferry.yaml").read_text())
    name = f"{spec['kind']}={spec['devices'][0]['name']}"
    assert base64.b64decode(allocations()[0]["AllocResp"]).endswith(name.encode())


def test_the_pods_commands_give_metrics_liveness_and_reloading(installed, template, tmp_path):
    """They run here, with their paths and port changed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings, direct = tmp_path / "ferryd.conf", urllib.request.build_opener(
        urllib.request.ProxyHandler({}))
    settings.touch()
    with tempfile.TemporaryDirectory(prefix="ferry-") as home, contextlib.ExitStack() as stack:
        env = {"PATH": f"{installed.bin}:/usr/bin", "HOST_IP": "127.0.0.1",
               "FERRY_RUNTIME_DIR": home}

        def ferryctl(*arguments):
            return subprocess.run(["ferryctl", *arguments], env=env, text=True, capture_output=True)

        daemon, reloader = template["spec"]["containers"][:2]
        for *shell, script in daemon["command"], reloader["command"]:
            script = script.replace("9483", str(port)).replace("/etc/ferry", str(tmp_path)).replace(
                "exec ferryd", f"exec ferryd --loopback --runtime-dir {home} --config {settings}")
            process = stack.enter_context(subprocess.Popen([*shell, script], env=env))
            stack.callback(process.terminate)
            assert rig.wait_until(lambda: not ferryctl("status").returncode, 60)
        for path in daemon["livenessProbe"]["httpGet"]["path"], "/metrics":
            assert direct.open(f"http://127.0.0.1:{port}{path}", timeout=30).status == 200
        assert rig.wait_until(lambda: "reload" in ferryctl("events").stdout, 60)
        settings.write_text("peers.deadline = 77s\n")
        assert rig.wait_until(lambda: "77s" in ferryctl("config").stdout, 60)
