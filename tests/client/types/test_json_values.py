from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum, IntEnum
from uuid import UUID

import pydantic
import pytest

import tenure

ID = UUID(int=7)
NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


class Colour(Enum):
    RED = "red"
    DATED = NOON


class Level(IntEnum):
    HIGH = 3


class Customer(pydantic.BaseModel):
    id: UUID
    since: datetime
    colour: Colour


@dataclass(slots=True)
class Order:
    customer: object
    total: object


def test_json_takes_the_types_of_an_application(client):
    customer = Customer(id=ID, since=NOON, colour=Colour.RED)
    values = [ID, NOON, date(2030, 1, 2), time(9, 30), Level.HIGH, Colour.DATED]
    client.publish("s", json=values)
    client.publish_many("s", [tenure.Outgoing(json={"order": Order(customer, Decimal("0.10"))})])
    plain, nested = (record.json() for record in client.replay("s"))
    noon = "2030-01-02T12:00:00+00:00"
    assert plain == [str(ID), noon, "2030-01-02", "09:30:00", 3, noon]
    assert nested["order"]["total"] == "0.10"
    assert Customer(**nested["order"]["customer"]) == customer


def test_what_json_cannot_hold_is_named(connect, dead_address):
    client, loop = connect(dead_address), Order(None, None)
    loop.customer = loop
    for value, name in [({1}, "set"), (Order, "type"), (Order(b"", 1), "bytes")]:
        with pytest.raises(TypeError, match=name):
            client.publish("s", json=value)
    for value in (loop, Order(None, float("nan"))):
        with pytest.raises(tenure.InvalidArgument, match="json cannot be encoded"):
            client.publish("s", json=value)
