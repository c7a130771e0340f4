"""The kustomizations, built, and a control plane. A missing program fails the tests."""

import copy
import functools

import pytest

from tests.kubernetes.control_plane import running_control_plane
from tests.kubernetes.manifests import Manifests, build, copy_with_secrets


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return copy_with_secrets(tmp_path_factory.mktemp("kubernetes"))


@pytest.fixture(scope="session")
def built(source):
    """Gives a kustomization's objects by the name of its folder, as a copy that may be changed."""
    once = functools.cache(build)
    return lambda name: Manifests(copy.deepcopy(once(source / name)))


@pytest.fixture(params=["secure", "insecure"])
def overlay(request, built):
    return built(request.param)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with running_control_plane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane
