"""A real API server accepts the manifests, in a namespace at the restricted Pod Security level."""

import pytest

from tests.kubernetes.manifests import SOURCE, container_of

pytestmark = pytest.mark.kubernetes

KUSTOMIZATIONS = sorted(path.parent.name for path in SOURCE.glob("*/kustomization.yaml"))


@pytest.fixture
def apply(plane):
    # The level is enforced only on pods. A template that breaks it gets a warning.
    options = ["--server-side", "--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    return lambda objects: plane.kubectl("apply", *options, "--filename=-", objects=objects)


@pytest.mark.parametrize("name", KUSTOMIZATIONS)
def test_every_object_and_its_pods_are_accepted(apply, built, name):
    manifests = built(name)
    objects = manifests.objects + manifests.pods()

    applied = apply(objects)

    assert (applied.returncode, applied.stderr) == (0, ""), applied.stderr
    assert applied.stdout.count("(server dry run)") == len(objects)


def test_a_misspelt_field_is_refused(apply, built):
    nodes = built("secure").get("StatefulSet", "tenure")
    container = container_of(nodes["spec"]["template"])
    container["readynessProbe"] = container.pop("readinessProbe")

    applied = apply([nodes])

    assert applied.returncode == 1
    assert "readynessProbe: field not declared in schema" in applied.stderr


def test_a_selector_that_misses_its_template_is_refused(apply, built):
    nodes = built("secure").get("StatefulSet", "tenure")
    nodes["spec"]["selector"]["matchLabels"]["app.kubernetes.io/component"] = "gateway"

    applied = apply([nodes])

    assert applied.returncode == 1
    assert "`selector` does not match template `labels`" in applied.stderr


def test_a_privileged_container_is_refused_in_a_template_and_in_a_pod(apply, built):
    manifests = built("secure")
    nodes = manifests.get("StatefulSet", "tenure")
    container_of(nodes["spec"]["template"])["securityContext"] = {"privileged": True}

    template, pod = apply([nodes]), apply([manifests.node()])

    assert (template.returncode, pod.returncode) == (1, 1)
    assert 'would violate PodSecurity "restricted:latest": privileged' in template.stderr
    assert 'violates PodSecurity "restricted:latest": privileged' in pod.stderr


def test_a_mount_without_its_volume_is_refused(apply, built):
    manifests = built("secure")
    manifests.get("StatefulSet", "tenure")["spec"]["volumeClaimTemplates"].clear()

    applied = apply([manifests.node()])

    assert applied.returncode == 1
    assert 'Not found: "data"' in applied.stderr
