"""A Kubernetes control plane on loopback: etcd, the API server, controllers and the scheduler.

There is no kubelet. Pods are made and given to machines, but nothing runs them.
"""

import contextlib
import json
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tenure_cluster.local import free_ports
from tests.kubernetes.manifests import NAMESPACE, SOURCE
from tests.waiting import until

_START_TIMEOUT_S = 120
_CONTROLLERS = (
    "deployment",
    "disruption",
    "endpointslice",
    "persistentvolume-binder",
    "pvc-protection",
    "replicaset",
    "serviceaccount",
    "statefulset",
)


@dataclass
class ControlPlane:
    directory: Path

    @property
    def command(self):
        """Its own configuration file keeps kubectl from any cluster that the user has set up."""
        own = [f"--kubeconfig={self.directory}/kubeconfig", f"--cache-dir={self.directory}/cache"]
        return ["kubectl", *own]

    def kubectl(self, *arguments, objects=()):
        return subprocess.run(
            [*self.command, f"--namespace={NAMESPACE}", *arguments],
            input="\n".join(map(json.dumps, objects)),
            capture_output=True,
            text=True,
        )

    def output(self, *arguments, objects=()):
        """What kubectl prints. It must succeed, without a warning."""
        done = self.kubectl(*arguments, objects=objects)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    def find(self, kind, selector=""):
        """The objects of a kind whose labels match, by name."""
        listed = json.loads(self.output("get", kind, f"--selector={selector}", "--output=json"))
        return {each["metadata"]["name"]: each for each in listed["items"]}


@contextlib.contextmanager
def running_control_plane(directory):
    port, etcd_port, etcd_peer_port = free_ports(3)
    etcd_url, peer_url = (f"http://127.0.0.1:{each}" for each in (etcd_port, etcd_peer_port))
    _write_credentials(directory, port)
    etcd = [
        "etcd",
        "--data-dir=etcd",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]
    api_server = [
        "kube-apiserver",
        f"--etcd-servers={etcd_url}",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        "--advertise-address=127.0.0.1",
        # It would list itself as an endpoint, which may not be on loopback.
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://localhost",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        # As on most clusters, so that only the namespace's level refuses a privileged pod.
        "--allow-privileged",
        # It keeps pods off a new machine until its kubelet reports.
        "--disable-admission-plugins=TaintNodesByCondition",
    ]
    as_client = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
    controllers = [
        "kube-controller-manager",
        *as_client,
        f"--controllers={','.join(_CONTROLLERS)}",
        # A binding that meets a conflict is tried again only after this long.
        "--pvclaimbinder-sync-period=1s",
        # It creates this directory, by default under /usr.
        "--flex-volume-plugin-dir=plugins",
    ]
    plane = ControlPlane(directory)
    with contextlib.ExitStack() as programs:
        checks = [programs.enter_context(_running(each, directory)) for each in (etcd, api_server)]

        def can_get(*what):
            for check in checks:
                check()
            return plane.kubectl("get", *what).returncode == 0

        until(lambda: can_get("--raw=/readyz"), _START_TIMEOUT_S)
        for each in (controllers, ["kube-scheduler", *as_client]):
            checks.append(programs.enter_context(_running(each, directory)))
        plane.output("apply", f"--filename={SOURCE}/namespace.yaml")
        # No pod is admitted until a controller has made this.
        until(lambda: can_get("serviceaccount", "default"), _START_TIMEOUT_S)
        yield plane


@contextlib.contextmanager
def _running(command, directory):
    """Yield a function that fails with the program's log if it has exited."""
    log = directory / f"{command[0]}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)

    def check():
        assert process.poll() is None, log.read_text()

    try:
        yield check
    finally:
        process.kill()
        process.wait()


def _write_credentials(directory, port):
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (directory / "accounts.key").write_bytes(key)
    token = secrets.token_hex()
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    # The server makes this certificate when it starts.
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (directory / "kubeconfig").write_text(json.dumps(config))
