"""Messages of any type, filled at random with values from the edges of their fields."""

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message_factory import GetMessageClass

_SMALL = [0, 0, 1, 1, 2, 3, 100, 1000]
_NUMBERS = {
    Field.CPPTYPE_UINT32: [*_SMALL, 2**31, 2**32 - 1],
    Field.CPPTYPE_INT32: [*_SMALL, -1, 2**31 - 1, -(2**31)],
    Field.CPPTYPE_UINT64: [*_SMALL, 2**62, 2**63, 2**64 - 1],
    Field.CPPTYPE_INT64: [*_SMALL, -1, 2**62, 2**63 - 1, -(2**63)],
    Field.CPPTYPE_ENUM: [0, 1, 2, 3, 4, 5, 6, 99, -1],
    Field.CPPTYPE_BOOL: [False, True],
}
_TEXTS = ["", "\0", "é" * 600, "'; --", "%s {0}", "0-1-1-1.0"]


def strange(descriptor, rng, names):
    """Most of its texts are among `names`, so that it gets past the first checks."""
    return GetMessageClass(descriptor)(**_fields(descriptor, rng, names))


def _fields(descriptor, rng, names):
    left_out = {
        field.name
        for oneof in descriptor.oneofs
        for field in rng.sample(list(oneof.fields), len(oneof.fields) - 1)
    }
    values = {}
    for field in descriptor.fields:
        likelihood = 0.95 if field.type in (Field.TYPE_STRING, Field.TYPE_MESSAGE) else 0.4
        if field.name in left_out or rng.random() > likelihood:
            continue
        empty = getattr(GetMessageClass(descriptor)(), field.name)
        some = [_value(field, rng, names) for _ in range(rng.randint(1, 2))]
        if hasattr(empty, "items"):
            values[field.name] = {each.get("key", ""): each.get("value", "") for each in some}
        else:
            values[field.name] = some if hasattr(empty, "extend") else some[0]
    return values


def _value(field, rng, names):
    if field.type == Field.TYPE_MESSAGE:
        return _fields(field.message_type, rng, names)
    if field.type == Field.TYPE_STRING:
        return rng.choice(names if rng.random() < 0.9 else _TEXTS)
    if field.type == Field.TYPE_BYTES:
        return rng.randbytes(rng.randrange(9))
    return rng.choice(_NUMBERS[field.cpp_type])
