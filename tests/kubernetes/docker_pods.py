"""Runs pods as Docker containers, in place of a kubelet and the cluster's DNS.

Each gets its command, variables, volumes, user and restrictions from its manifest, on a network
that leads nowhere else. A Service's name leads to all the pods that it selects, ready or not.
As in Kubernetes, a pod that returns has its old name and a new IP address.
"""

import base64
import contextlib
import itertools
import os
import secrets
import subprocess

import grpc
import httpx
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.kubernetes.manifests import (
    NAMESPACE,
    ROOT,
    command_of,
    container_of,
    environment_of,
    port_of,
    selects,
)
from tests.waiting import PATIENCE

PROBES = ("startupProbe", "livenessProbe", "readinessProbe")
_VOLUME_MODE = 0o2775
"""What the kubelet gives a volume, which belongs to root and to the pod's `fsGroup`."""
_SUBNETS = (f"198.18.{number % 256}" for number in itertools.count(os.getpid()))
"""Docker lets us choose addresses only in a subnet that we chose. These are reserved for tests."""


class ExitedError(Exception):
    """A pod's container no longer runs."""


@contextlib.contextmanager
def built_image():
    """Compose builds it, so that the layers are shared with the other tests of the image."""
    project = f"tenure-test-{secrets.token_hex(4)}"
    _docker("compose", "--file", ROOT / "deploy/compose.yaml", "-p", project, "build", "a")
    try:
        yield f"{project}-a"
    finally:
        _docker("image", "rm", f"{project}-a")


class DockerPods:
    def __init__(self, image, directory):
        self._image = image
        self._directory = directory
        self._network = f"tenure-test-{secrets.token_hex(4)}"
        self._subnet = next(_SUBNETS)
        self._unused_ips = (f"{self._subnet}.{number}" for number in range(2, 255))
        self._pods = {}

    def __enter__(self):
        _docker("network", "create", "--internal", f"--subnet={self._subnet}.0/24", self._network)
        return self

    def __exit__(self, *_):
        for name in self._pods:
            # pytest shows this only with a failure.
            print(f"--- {name}", self.log(name), sep="\n")
        if self._pods:
            _docker("rm", "--force", *map(self._container, self._pods))
        _docker("network", "rm", self._network)

    def start(self, manifests, pod):
        """Start a pod, on the volumes of any earlier one of its name, and return that name."""
        name = pod["metadata"]["name"]
        program, *arguments = command_of(pod)
        options = [f"--name={self._container(name)}", f"--network={self._network}"]
        options += [f"--ip={next(self._unused_ips)}"]
        options += [f"--network-alias={each}" for each in _dns_names(manifests, pod)]
        options += [f"--env={key}={value}" for key, value in environment_of(pod).items()]
        options += [*_restrictions(pod), *self._mounts(manifests, pod), f"--entrypoint={program}"]
        _docker("create", *options, self._image, *arguments)
        self._pods[name] = pod
        _docker("start", self._container(name))
        return name

    def restart_if_exited(self, name):
        _docker("start", self._container(name))

    def delete(self, name):
        """Stop a pod within its grace period, and return its exit status."""
        grace_s = self._pods[name]["spec"]["terminationGracePeriodSeconds"]
        _docker("stop", "-t", str(grace_s), self._container(name))
        status = self.exit_status(name)
        print(f"--- {name}", self.log(name), sep="\n")
        _docker("rm", self._container(name))
        del self._pods[name]
        return status

    def delete_claim(self, claim):
        path = self._directory / claim
        path.rename(path.with_name(f"deleted-{secrets.token_hex(4)}"))

    def exit_status(self, name):
        return int(_docker("wait", self._container(name)))

    def log(self, name):
        return _docker("logs", self._container(name), stderr=subprocess.STDOUT)

    def kubectl_function(self):
        """A shell function that stands in for `kubectl exec -i -n NAMESPACE POD -- COMMAND`."""
        return f"""kubectl() {{
            test "$1 $2 $3 $4 $6" = "exec -i -n {NAMESPACE} --"
            docker exec --interactive "{self._container("$5")}" "${{@:7}}"
        }}"""

    def address(self, name, port):
        template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        host = _docker("inspect", f"--format={template}", self._container(name)).strip()
        if not host:
            raise ExitedError(name)
        return f"{host}:{port_of(self._pods[name], port)}"

    def passes(self, name, kind):
        """Make one of a pod's probes."""
        probe = container_of(self._pods[name])[kind]
        if "exec" in probe:
            command = ["docker", "exec", self._container(name), *probe["exec"]["command"]]
            return subprocess.run(command, capture_output=True).returncode == 0
        action = probe.get("grpc") or probe["httpGet"]
        ask = _grpc_probe if "grpc" in probe else _http_probe
        try:
            return ask(self.address(name, action["port"]), action)
        except (grpc.RpcError, httpx.TransportError):
            return False

    def _container(self, name):
        return f"{self._network}-{name}"

    def _mounts(self, manifests, pod):
        volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
        for mount in container_of(pod).get("volumeMounts", ()):
            volume = volumes[mount["name"]]
            if secret := volume.get("secret"):
                path = self._directory / f"secret-{secrets.token_hex(4)}"
                path.mkdir()
                for key, content in manifests.get("Secret", secret["secretName"])["data"].items():
                    (path / key).write_bytes(base64.b64decode(content))
                    (path / key).chmod(secret["defaultMode"])
            else:
                path = self._directory / volume["persistentVolumeClaim"]["claimName"]
                # A new ext4 volume is not quite empty.
                (path / "lost+found").mkdir(parents=True, exist_ok=True)
            path.chmod(_VOLUME_MODE)
            yield f"--volume={path}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"


def _dns_names(manifests, pod):
    for service in manifests.of_kind("Service"):
        name = service["metadata"]["name"]
        if selects(service["spec"]["selector"], pod):
            yield from (name, f"{name}.{NAMESPACE}.svc")
            if pod["spec"].get("subdomain") == name:
                yield f"{pod['spec']['hostname']}.{name}.{NAMESPACE}.svc"


def _restrictions(pod):
    container = container_of(pod)
    identity, context = pod["spec"]["securityContext"], container["securityContext"]
    return [
        f"--user={identity['runAsUser']}:{identity['runAsGroup']}",
        # The group that owns the volumes, in place of `fsGroup`.
        f"--group-add={os.getgid()}",
        f"--memory={container['resources']['limits']['memory']}B",
        f"--read-only={context['readOnlyRootFilesystem']}",
        f"--security-opt=no-new-privileges={not context['allowPrivilegeEscalation']}",
        *(f"--cap-drop={each}" for each in context["capabilities"]["drop"]),
    ]


def _grpc_probe(address, action):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        request = health_pb2.HealthCheckRequest(service=action.get("service", ""))
        reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=PATIENCE)
    return reply.status == reply.SERVING


def _http_probe(address, action):
    """The kubelet checks no certificate."""
    url = f"{action.get('scheme', 'HTTP').lower()}://{address}{action['path']}"
    return httpx.get(url, timeout=PATIENCE, trust_env=False, verify=False).is_success


def _docker(*arguments, stderr=None):
    command = ["docker", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, text=True, check=True)
    return done.stdout
