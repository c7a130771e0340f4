"""Builds the kustomizations, and reads from them what each pod would be given."""

import copy
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.environment import inherited_environment
from tests.kubernetes import how_to

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "deploy/kubernetes"
NAMESPACE = "tenure"


class Manifests:
    def __init__(self, objects):
        self.objects = objects

    def of_kind(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def get(self, kind, name):
        [found] = [each for each in self.of_kind(kind) if each["metadata"]["name"] == name]
        return found

    def node(self, ordinal=0):
        """The pod that the StatefulSet's controller would make."""
        [nodes] = self.of_kind("StatefulSet")
        pod = _pod_of(nodes, ordinal)
        name, spec = pod["metadata"]["name"], pod["spec"]
        spec.update(hostname=name, subdomain=nodes["spec"]["serviceName"])
        for template in nodes["spec"]["volumeClaimTemplates"]:
            volume = template["metadata"]["name"]
            claim = {"name": volume, "persistentVolumeClaim": {"claimName": f"{volume}-{name}"}}
            spec.setdefault("volumes", []).append(claim)
        return pod

    def gateway(self):
        [gateways] = self.of_kind("Deployment")
        return _pod_of(gateways, "any")

    def pods(self):
        return [self.node(), self.gateway()]


def copy_with_secrets(directory):
    """Copy deploy/kubernetes to the same place under `directory`, and make its secrets."""
    copied = directory / SOURCE.relative_to(ROOT)
    shutil.copytree(SOURCE, copied, ignore=shutil.ignore_patterns("secrets"))
    _init_security(copied, "tenure-0")
    return copied


def grown_copy(copied, directory):
    """Copy a copy, and take its secure overlay from three nodes to five as the how-to says."""
    grown = shutil.copytree(copied, directory / SOURCE.relative_to(ROOT))
    _init_security(grown, "tenure-3")
    path = grown / "secure/kustomization.yaml"
    text = path.read_text().replace("count: 3", "count: 5")
    files = "".join(re.findall(r".*secrets/tenure-2/.*\n", text))
    path.write_text(text.replace(files, "".join(files.replace("-2", f"-{n}") for n in (2, 3, 4))))
    return path.parent


def build(directory):
    built = subprocess.run(["kustomize", "build", directory], capture_output=True, text=True)
    # It warns of a deprecated field there.
    assert (built.returncode, built.stderr) == (0, ""), built.stderr
    return list(yaml.safe_load_all(built.stdout))


def container_of(pod):
    [container] = pod["spec"]["containers"]
    return container


def environment_of(pod):
    """A value can refer only to the variables before it."""
    variables = {}
    for each in container_of(pod)["env"]:
        if "value" in each:
            variables[each["name"]] = _expand(each["value"], variables)
        else:
            section, field = each["valueFrom"]["fieldRef"]["fieldPath"].split(".")
            variables[each["name"]] = pod[section][field]
    return variables


def command_of(pod):
    container, variables = container_of(pod), environment_of(pod)
    return [_expand(word, variables) for word in container["command"] + container.get("args", [])]


def port_of(pod, port):
    """The number of a port that the pod declares, given its name or its number."""
    ports = container_of(pod)["ports"]
    [number] = [p["containerPort"] for p in ports if port in (p["name"], p["containerPort"])]
    return number


def selects(labels, pod):
    return labels.items() <= pod["metadata"]["labels"].items()


def _init_security(copied, node):
    """Run the how-to's command that makes this node's certificate."""
    words = how_to.arguments("./run tenure-server", f"--nodes {node}")
    command = [sys.executable, "-m", "tenure_cluster", *words]
    subprocess.run(command, cwd=copied.parents[1], env=inherited_environment(), check=True)


def _pod_of(workload, suffix):
    template = copy.deepcopy(workload["spec"]["template"])
    name = f"{workload['metadata']['name']}-{suffix}"
    template["metadata"].update(name=name, namespace=NAMESPACE)
    return {"apiVersion": "v1", "kind": "Pod", **template}


def _expand(text, variables):
    """The kubelet leaves an unknown $(NAME) as it is. That is never meant, so here it raises."""
    return re.sub(r"\$\((\w+)\)", lambda reference: variables[reference[1]], text)
