"""Jobs in the states that pages show."""

from urllib.parse import quote

MARKUP = """<img src=x onerror="window.ran=1"><script>window.ran=1</script>'"{{7*7}}&amp;"""


def kill(client, stream, reasons, group="workers", **options):
    """Publish a job for each reason, and fail it with that. Returns their receipts."""
    receipts = []
    for reason in reasons:
        receipts.append(client.publish(stream, "doomed", **options))
        [message] = client.poll(stream, group, wait=10)
        message.fail(reason)
    return receipts


def raised(error):
    """Give an exception a traceback."""
    try:
        raise error
    except Exception as caught:
        return caught


def with_markup_everywhere(client, stream):
    """Put markup in every field that a user controls. Returns the pages that show any of it."""
    fields = {"key": MARKUP, "headers": {MARKUP: MARKUP}}
    client.publish(stream, MARKUP, id=MARKUP, **fields)
    [dead] = client.poll(stream, "workers", wait=10)
    dead.fail(raised(ValueError(MARKUP)))
    for settle in (
        lambda message: message.complete(result=MARKUP),
        lambda message: message.retry_after(3600, MARKUP),
        lambda message: None,
    ):
        client.publish(stream, json={MARKUP: [MARKUP]}, **fields)
        settle(client.poll(stream, "workers", wait=10, lease=3600)[0])
    client.publish(stream, MARKUP, **fields)
    client.declare_schedule(stream, stream, every=3600, payload=MARKUP, **fields)
    group, given = f"/groups/{stream}/workers", quote(MARKUP, safe="")
    return [
        *(f"{group}?state={state}" for state in ("ready", "delayed", "inflight", "dead")),
        *(f"{group}/jobs/{dead.shard}/{offset}" for offset in range(5)),
        f"{group}?state=dead&reason={given}&key={given}",
        f"{group}?from={given}",
        f"{group}/redrive?reason={given}",
        f"{group}/discard?reason={given}",
        f"{group}/find?id={given}",
        f"/streams/{stream}",
        f"/schedules?q={stream}",
        f"/groups?q={given}&sort={given}&only={given}",
        f"/streams?q={given}",
        f"/publish?stream={given}",
        f"/groups/{stream}/{quote(MARKUP[:38], safe='')}",
    ]
