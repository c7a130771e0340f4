"""A write takes effect, and its answer is lost with the connection.

A client with a session learns the outcome. One without must never store a record twice, and must
never say that nothing was changed.
"""

from tests.conformance.catalogue import scenario
from tests.conformance.stage import GROUP, LONG_MS
from tests.waiting import until


def _behind_relay(stage):
    relay = stage.relay()
    client = stage.connect([relay.address])
    client.publish(stage.stream, "first")
    return relay, client


def _lose_publish(stage, **options):
    """Return the kind of the publish's outcome."""
    stage.declare()
    relay, client = _behind_relay(stage)
    relay.lose_replies()
    call = client.start_publish(stage.stream, "lost", **options)
    until(lambda: b"lost" in stage.stored())
    relay.cut()
    kind = call.kind()
    client.publish(stage.stream, "last")
    assert stage.stored() == [b"first", b"lost", b"last"]
    return kind


@scenario("lost.publish")
def a_publish_is_not_stored_twice(stage):
    assert _lose_publish(stage) == ("OutcomeUnknown" if stage.language.over_http else "ok")


@scenario("lost.publish-with-id")
def a_publish_with_an_id_is_confirmed(stage):
    assert _lose_publish(stage, id="lost") == "ok"


@scenario("lost.publish-without-window")
def an_id_that_the_stream_would_not_remember_is_not_relied_on(stage):
    stage.admin.declare_stream(stage.stream, dedupe_window=0)

    kind = _lose_publish(stage, id="lost")

    assert kind == ("OutcomeUnknown" if stage.language.over_http else "ok")


@scenario("lost.complete")
def a_completion_is_confirmed(stage):
    stage.declare()
    relay, client = _behind_relay(stage)
    message = stage.lease_one(client)
    relay.lose_replies()

    call = client.start_settle(message, "complete")
    stage.wait_for(message, "acked")
    relay.cut()

    assert call.kind() == "ok"


@scenario("lost.retry")
def a_retry_that_took_effect_is_not_called_lost(stage):
    stage.declare()
    relay, client = _behind_relay(stage)
    message = stage.lease_one(client)
    relay.lose_replies()

    call = client.start_settle(message, "retry_after", duration_ms=LONG_MS)
    stage.wait_for(message, "delayed")
    relay.cut()

    assert call.kind() == ("OutcomeUnknown" if stage.language.over_http else "ok")


@scenario("lost.delivery")
def a_message_that_was_lost_on_its_way_comes_again(stage):
    """With a session it comes under the same lease. Without, that lease has to lapse."""
    stage.declare(lease=3 if stage.language.over_http else LONG_MS / 1000)
    relay, client = _behind_relay(stage)
    messages = client.consume(stage.stream, GROUP)
    client.settle(messages.next(), "complete")
    until(lambda: stage.ledger().consumers)
    relay.lose_replies()

    stage.wait_for(stage.admin.publish(stage.stream, "lost"), "inflight")
    relay.cut()

    message = messages.next()
    assert message.text == "lost"
    assert message.attempts <= (2 if stage.language.over_http else 1)


@scenario("lost.deadline")
def a_publish_that_is_unanswered_at_its_deadline_has_an_unknown_outcome(stage):
    stage.declare()
    relay, client = _behind_relay(stage)
    relay.lose_replies()

    # It ends before any client would give the silent connection up.
    call = client.start_publish(stage.stream, "lost", timeout_ms=1500)

    assert call.kind() == "OutcomeUnknown"
    until(lambda: b"lost" in stage.stored())
    relay.cut()
    client.publish(stage.stream, "last")
    assert stage.stored() == [b"first", b"lost", b"last"]
