import pytest

from tenure_proto import rates
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.settings_pb2 import GroupSettings


@pytest.mark.parametrize(
    ("text", "shown", "burst"),
    [
        ("20/s", "20/s", 1),
        ("1000 / s", "1000/s", 50),
        ("600/m", "600/m", 1),
        ("0.5/s", "30/m", 1),
        ("0.1/m", "6/h", 1),
        ("0", "0", 0),
        ("0/h", "0", 0),
    ],
)
def test_a_rate_is_read_and_has_a_default_burst(text, shown, burst):
    rate = rates.parse(text)
    assert (rates.as_text(rate), rates.burst(GroupSettings(rate=rate))) == (shown, burst)


@pytest.mark.parametrize(
    "text", ["", "20", "20/d", "-1/s", "0.5/h", "1e3/s", "2000000000/s", "٣/s"]
)
def test_a_bad_rate_is_refused_by_name(text):
    with pytest.raises(RefusedError, match="rate is"):
        rates.parse(text)
