import pytest

from tenure_proto import limits
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.refusal_pb2 import Refusal


@pytest.mark.parametrize("name", ["", "a b", "a/b", "é", "a\n", "\x1b[2J", "n" * 201], ids=len)
def test_a_bad_name_is_refused_in_printable_text(name):
    limits.check_name("stream", "Az09._-:" * 25)
    with pytest.raises(RefusedError, match="must be 1 to 200 letters") as caught:
        limits.check_name("stream", name)
    assert caught.value.message.isprintable()


@pytest.mark.parametrize(
    ("check", "least", "most", "message"),
    [
        (limits.check_lease, 100, 12 * 3_600_000, r"from 0\.1 s to 12 h"),
        (limits.check_delay, 0, 366 * 86_400_000, "from 0 s to 366 d"),
        (limits.check_offset, 0, 2**62, "from 0 to 4,611"),
    ],
)
def test_a_range_includes_both_its_ends(check, least, most, message):
    check(least)
    check(most)
    for value in (least - 1, most + 1):
        with pytest.raises(RefusedError, match=message):
            check(value)


def test_a_reason_is_cut_between_characters_and_made_valid():
    assert limits.cut_reason("a" + "é" * 5000) == "a" + "é" * 2047
    assert limits.cut_reason("bad \udc80 byte") == "bad ? byte"


def test_a_refusal_survives_its_message_form():
    with pytest.raises(RefusedError) as caught:
        limits.check_size("the thing", 2000, 1000)
    again = RefusedError.from_proto(caught.value.to_proto())
    assert again.reason == Refusal.TOO_LARGE
    assert str(again) == "the thing has 2,000 bytes; the limit is 1,000"
