"""Polling and settling."""

from tests.web.api.calls import group_of, ok, poll, publish, settle, settlement


def test_a_job_is_published_polled_and_completed(http, stream):
    receipts = publish(http, stream, {"json": {"to": "ada"}, "key": "k", "headers": {"a": "b"}})
    [message] = poll(http, stream, limit=5, wait=5, lease=60)

    assert receipts == [{"shard": message["shard"], "offset": 0, "duplicate": False}]
    assert (message["text"], message["key"], message["attempts"]) == ('{"to":"ada"}', "k", 1)
    assert settle(http, settlement(message)) == [{"status": "settled"}]
    assert settle(http, settlement(message)) == [{"status": "lease_lost", "state": "acked"}]
    group = ok(http.get(group_of(stream)))
    assert (group["name"], group["lease"], group["ledger"]["completed"]) == ("workers", 30, 1)
