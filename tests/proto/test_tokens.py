import pytest

from tenure_proto.limits import MAX_OFFSET
from tenure_proto.refusals import RefusedError
from tenure_proto.tokens import LeaseId, format_token, parse_lease, parse_token


@pytest.mark.parametrize("lease", [LeaseId(0, 1, 1, 0), LeaseId(11, 2**59, 2**59, 2**64 - 1)])
def test_a_token_gives_back_its_lease_and_offset(lease):
    assert parse_lease(str(lease)) == lease
    assert parse_token(format_token(str(lease), MAX_OFFSET)) == (lease, MAX_OFFSET)


@pytest.mark.parametrize(
    "token",
    [
        "",
        "0-1-1-1",
        "0-1-1.5",
        "0-1-1-1.-5",
        "0-1-1-1.5\n",
        "0-1-1-1.\N{ARABIC-INDIC DIGIT FIVE}",
        f"0-1-1-1.{MAX_OFFSET + 1}",
        f"0-{2**63:x}-1-1.5",
        "0-1-1-1." + "9" * 5000,
    ],
    ids=lambda token: ascii(token[:30]),
)
def test_anything_else_is_refused_in_one_short_line(token):
    with pytest.raises(RefusedError, match="is not a token") as caught:
        parse_token(token)
    assert len(caught.value.message) < 120
    assert caught.value.message.isprintable()
