"""TLS, and tokens that are good, narrow, missing and revoked."""

import tempfile
from functools import partial
from pathlib import Path

from tenure_cluster.security import starter
from tests.conformance import catalogue
from tests.conformance.driver import refused
from tests.conformance.stage import GROUP
from tests.waiting import until

scenario = partial(catalogue.scenario, deployment="with_tls")


def _grant(stage, *rights):
    """Return a token with these rights on the scenario's stream alone."""
    name = "-".join([stage.stream, *rights])
    return stage.deployment.secured.grant(name, **{right: [stage.stream] for right in rights})


@scenario("security.tls")
def all_works_over_tls_with_the_least_rights(stage):
    stage.declare(shards=3)
    producer = stage.connect(token=_grant(stage, "publish"))
    worker = stage.connect(token=_grant(stage, "consume"))
    records = worker.subscribe(stage.stream, "new")

    producer.publish(stage.stream, "job")
    worker.settle(worker.consume(stage.stream, GROUP).next(), "complete")

    assert records.next().text == "job"
    assert producer.ledger(stage.stream, GROUP)["completed"] == 1


@scenario("security.untrusted")
def nothing_is_sent_to_a_server_that_another_authority_signed(stage):
    stage.declare()
    stranger = Path(stage.enter_context(tempfile.TemporaryDirectory())) / "files"
    list(starter.create(stranger, ["a"], []))
    token = stage.deployment.secured.admin_token
    client = stage.connect(token=token, ca=stranger / "common/ca.pem")

    def why_unavailable():
        with refused("Unavailable") as error:
            client.ledger(stage.stream, GROUP, timeout_ms=300)
        return error.value.message.lower()

    until(lambda: "certificate" in why_unavailable())  # A runtime's first handshake can be slow.
    with refused("Unavailable") as error:
        client.publish(stage.stream, "job", timeout_ms=1500)

    assert "certificate" in error.value.message.lower()
    assert stage.stored() == []


@scenario("security.denied")
def a_token_that_is_missing_unknown_or_too_narrow_is_refused_at_once(stage):
    stage.declare("job")
    elsewhere = stage.deployment.secured.grant(stage.stream, admin=["elsewhere"])
    for token in (None, "tenure_unknown", elsewhere):
        client = stage.connect(token=token, timeout_s=600)
        for call in (
            partial(client.publish, stage.stream, "job"),
            partial(client.poll, stage.stream, GROUP),
            partial(client.ledger, stage.stream, GROUP),
            lambda client=client: client.consume(stage.stream, GROUP).next(),
            lambda client=client: client.subscribe(stage.stream, "new").next(),
        ):
            with refused("PermissionDenied") as error:
                call()
            assert not token or token not in error.value.message
    assert stage.ledger().ready == stage.ledger().published == 1


@scenario("security.revoked")
def revoking_a_token_ends_its_consumers_and_subscriptions(stage):
    stage.declare()
    client = stage.connect(token=(token := _grant(stage, "consume")))
    sources = [client.consume(stage.stream, GROUP), client.subscribe(stage.stream, "new")]
    waiting = [each.start_next() for each in sources]
    until(lambda: stage.ledger().consumers)

    stage.deployment.secured.revoke(f"{stage.stream}-consume", token)

    assert [each.kind() for each in waiting] == ["PermissionDenied"] * 2
