"""The catalogue has teeth: a client with a behaviour edited out of its source fails it."""

import shutil

import pytest

from tests.conformance import catalogue, languages
from tests.conformance.driver import Refused

_NOT_SOURCE = shutil.ignore_patterns("target", "bin", "obj", "dist", "node_modules", "__pycache__")


@pytest.fixture
def play_without(new_stage, tmp_path):
    def play(name, behaviour, scenario_id):
        language = languages.load(name)
        source = shutil.copytree(language.source, tmp_path / "source", ignore=_NOT_SOURCE)
        knockout = language.knockouts[behaviour]
        text = (source / knockout.file).read_text()
        assert text.count(knockout.old) == 1
        (source / knockout.file).write_text(text.replace(knockout.old, knockout.new))
        (out := tmp_path / "out").mkdir()
        command = language.build_driver(source, out, optimized=False)
        with new_stage(name, command=command) as stage:
            catalogue.scenarios()[scenario_id].play(stage)

    return play


@pytest.mark.parametrize("name", languages.NAMES)
def test_a_client_that_follows_no_redirect_fails(play_without, name):
    """An HTTP client's counterpart of a redirect is moving on to the next gateway."""
    over_http = languages.load(name).over_http
    with pytest.raises(Refused):
        play_without(name, "redirects", f"endpoints.{'first-down' if over_http else 'follower'}")


@pytest.mark.parametrize("name", languages.NAMES)
def test_a_client_that_renews_no_lease_fails(play_without, name):
    with pytest.raises(AssertionError, match="the lease lapsed"):
        play_without(name, "renewal", "consume.renewal")
