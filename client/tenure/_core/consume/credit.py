"""Sharing a consumer's free slots among its shards, as credit."""

from collections.abc import Collection

from tenure._core.net.attachment import Attachment


def share(free: int, attachments: Collection[Attachment]) -> list[int]:
    """Return each attachment's credit. Pass first the one whose last delivery was longest ago.

    New credit goes to the shards that have work. If none has, it is spread over all of them, so
    that the next record needs no extra round trip. Idle credit is taken back only for a shard that
    has work and no credit, because a grant that crosses the recall has to be released again.
    """
    if len(attachments) == 1:
        return [free]
    credits = [attachment.credit for attachment in attachments]
    with_work = [index for index, attachment in enumerate(attachments) if attachment.has_work]
    starved = sum(not credits[index] for index in with_work)
    if sum(credits) + starved > free:
        credits = [
            credit * each.has_work for credit, each in zip(credits, attachments, strict=True)
        ]
    if sum(credits) > free:
        credits = [0] * len(credits)
    takers = sorted(with_work or range(len(credits)), key=credits.__getitem__)
    spare = free - sum(credits)
    for rank, index in enumerate(takers):
        credits[index] += spare // len(takers) + (rank < spare % len(takers))
    return credits
