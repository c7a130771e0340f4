import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure_proto import batches, fields, limits
from tenure_proto.refusals import RefusedError
from tenure_proto.units import MIB
from tenure_proto.v1.broker_pb2 import PublishRequest
from tenure_proto.v1.link_pb2 import ClientFrame

PADDING = ClientFrame(writes=[{"commands": [{"append": {"batch": b"\x1a\0" * MIB}}]}])


def check(message, tail=b""):
    fields.check_count("it", type(message), message.SerializeToString() + tail)


@pytest.mark.parametrize(
    "write",
    [{"commands": [{}] * 2**18}, {"commands": [{"settle": {"ranges": [0] * 2**21}}]}],
    ids=["messages", "packed numbers"],
)
def test_nested_fields_count_and_the_insides_of_bytes_do_not(write):
    check(PADDING)
    with pytest.raises(RefusedError, match="the limit is 262,144"):
        check(PADDING, ClientFrame(writes=[write]).SerializeToString())


def test_the_publish_with_the_most_fields_is_not_refused():
    headers = {chr(number): "" for number in range(limits.MAX_HEADERS)}
    count = 3200
    encoded = batches.encode([batches.Item(b"", headers=headers)] * count)
    assert 0.98 * limits.MAX_BATCH_BYTES < len(encoded) <= limits.MAX_BATCH_BYTES
    check(PublishRequest(records=[{"headers": headers}] * count))


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.binary(max_size=24))
def test_any_bytes_are_counted_or_do_not_decode(tail):
    try:
        check(PADDING, tail)
    except DecodeError:
        # Groups, which no message of ours has, are the one thing that only the decoder takes.
        if not any(byte & 7 == 3 for byte in tail):
            with pytest.raises(DecodeError):
                ClientFrame.FromString(tail)
