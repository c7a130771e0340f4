import pytest

from tenure_broker.queue.spans import Span, join

SAMPLES = {int: 7, bool: True, str: "why ✓", bytes: bytes(range(16))}


@pytest.mark.parametrize("name", [name for name in Span._fields if name not in ("first", "end")])
def test_every_field_survives_storing_splitting_and_joining(name):
    span = Span(3, 5)._replace(**{name: SAMPLES[Span.__annotations__[name]]})
    span = span._replace(priorities=span.priorities[:2])
    assert Span.decode(span.encode()) == span
    assert join([span.slice(3, 4), span.slice(4, 5)]) == [span]
    if name != "keys":
        assert len(join([span, Span(5, 6)])) == 2
