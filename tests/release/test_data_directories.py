"""A data directory passes from the release to the new code, and back until rules 2 are active."""

import re

import pytest

from tests.release import data
from tests.release.versions import HOLD
from tests.waiting import PATIENCE


@pytest.fixture(params=[1, 3], ids=["one node", "three nodes"])
def nodes(request, make_cluster):
    return make_cluster(request.param)


def test_the_releases_data_opens_whole_after_a_crash(nodes, old, new):
    nodes.launch_all(old)
    facts = data.fill(nodes)
    unsaved = data.crash(nodes)

    nodes.launch_all(new, HOLD)
    data.check_replayed(nodes, unsaved)
    data.check(nodes, facts)
    assert nodes.rules() == {1}


def test_the_releases_data_stays_whole_through_activation_and_another_crash(nodes, old, new):
    nodes.launch_all(old)
    facts = data.fill(nodes)
    unsaved_by_old = data.crash(nodes)

    nodes.launch_all(new)
    nodes.wait_for_rules(2)
    data.check_replayed(nodes, unsaved_by_old)
    unsaved_by_new = data.crash(nodes)

    nodes.launch_all(new)
    nodes.wait_for_rules(2)
    data.check_replayed(nodes, unsaved_by_old)
    data.check_replayed(nodes, unsaved_by_new)
    data.check(nodes, facts)


def test_the_release_replays_journals_that_were_written_under_a_hold(nodes, old, new):
    nodes.launch_all(new, HOLD)
    facts = data.fill(nodes)
    unsaved = data.crash(nodes)

    nodes.launch_all(old)
    data.check_replayed(nodes, unsaved)
    data.check(nodes, facts)


def test_the_release_opens_databases_that_were_saved_under_a_hold(make_cluster, old, new):
    nodes = make_cluster(1)
    nodes.launch_all(new, HOLD)
    facts = data.fill(nodes)
    nodes.stop_all()

    nodes.launch_all(old)
    data.check(nodes, facts)


# A node that was stopped has saved its databases in format 2. One that was killed may have the
# activation in its journals alone, where the release meets it only after it has started.
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_after_activation_the_release_refuses_the_directory_and_does_no_harm(nodes, old, new, end):
    nodes.launch_all(old)
    facts = data.fill(nodes)
    nodes.stop_all()
    nodes.launch_all(new)
    nodes.wait_for_rules(2)

    getattr(nodes, end)("a")
    earlier_log = nodes.log("a")
    nodes.launch("a", old)
    assert nodes.processes["a"].wait(PATIENCE) == 1
    last_words = nodes.log("a").splitlines()[-1]
    assert re.search(r"state\.db has format version 2|entry \d+ .*rules (version )?2", last_words)
    assert list(nodes.data_dir("a").glob("*/damaged-*")) == []
    nodes.stop("a")
    # If a peer's call is open as the release gives up, it logs a traceback. That one is not ours.
    nodes.log_file("a").write_text(earlier_log)

    nodes.launch("a", new)
    nodes.wait_until_ready()
    nodes.wait_for_rules(2)
    data.check(nodes, facts)
