"""Random histories, on which the shard must agree with a naive model and with its twin."""

from contextlib import closing
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tenure_broker import timers
from tenure_broker.commands import append, grant, retention
from tenure_broker.log.dedupe import Dedupe
from tenure_broker.log.id_index import IdIndex
from tenure_broker.queue import transitions
from tenure_broker.queue.span_index import WAITING, SpanIndex
from tenure_proto.formats import DamagedError
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.commands_pb2 import (
    Sweep,
)
from tests.broker.history import History, cramp
from tests.broker.small_index import shrink_id_index
from tests.broker.twins import Twins


@pytest.mark.parametrize("activation_step", [None, 40, 0], ids=["rules 1", "both", "rules 2"])
@pytest.mark.parametrize("cramped", [False, True], ids=["roomy", "cramped"])
@settings(
    max_examples=6,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(random=st.randoms(use_true_random=True))
def test_the_shard_agrees_with_the_model(
    random, cramped, activation_step, tmp_path_factory, monkeypatch
):
    if cramped:
        cramp(monkeypatch)
    with closing(Twins(tmp_path_factory.mktemp("history"))) as twins:
        history = History(random, twins)
        history.play(120, activation_step)
        history.check_nothing_is_left_behind()


@pytest.mark.parametrize(
    ("seed", "action"), [(13, Sweep.PURGE), (125, Sweep.REDRIVE)], ids=["purge", "redrive"]
)
def test_retention_acts_between_the_steps_of_a_sweep(seed, action, tmp_path, monkeypatch):
    cramp(monkeypatch)
    with closing(Twins(tmp_path)) as twins:
        history = History(Random(seed), twins)
        history.play(120, activation_step=0)
    assert action in history.sweeps_overtaken, "History has changed: find another seed"


def forget_old_ids(dedupe):
    dedupe._table.look_up = lambda stream, ids, after_ms: {}


def finish_migrating(context, *_):
    context.state.is_migrating = False


@pytest.mark.parametrize(
    "knockout",
    [
        (retention, "_pinning_states", lambda stream: WAITING),
        (retention, "_reservations", lambda stream, batch: []),
        (transitions, "inherit", lambda group, spans: None),
        (timers, "migrate_streams", finish_migrating),
        (grant, "may_skip_suspects", lambda context: False),
        (SpanIndex, "keeps_ready_times", False),
        (IdIndex, "_not_ruled_out", lambda index, depth, hashes: {}),
        (IdIndex, "save", lambda index: None),
        (Dedupe, "begin_id_log", forget_old_ids),
        (append, "merges_appends", lambda context: False),
    ],
    ids=[
        *("keeping delays aside", "reserving", "inheriting", "migrating", "skipping"),
        *("ready times", "the id index's levels", "saving its top", "ids from rules 1"),
        "merging",
    ],
)
def test_the_model_notices_a_missing_part_of_rules_2(knockout, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(*knockout)
    shrink_id_index(monkeypatch)
    with pytest.raises((AssertionError, RefusedError, DamagedError)):
        for seed in range(40):
            with closing(Twins(tmp_path_factory.mktemp("history"))) as twins:
                History(Random(seed), twins).play(120, activation_step=40)
