"""Which values travel, and how a bad one or a bad definition is refused."""

import dataclasses
import enum
import functools
import math
import socket
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr

import tenure


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    data: bytes = b"\xff"


class Aliased(BaseModel):
    model_config = ConfigDict(strict=True)
    user_id: int = Field(validation_alias="uid", serialization_alias="userId")
    at: datetime
    data: bytes = b"text"


class Reading(BaseModel):
    level: float


class Login(BaseModel):
    password: SecretStr


VALUES = [
    (int, 2**70),
    (float, -math.inf),
    (str, "naïve \0 ☃"),
    (str, "**********"),
    (bytes, b"\x00\xff"),
    (bytes, b"text"),
    (bool, False),
    (int | None, None),
    (datetime, datetime(2030, 1, 2, 3, 4, 5, 6, UTC)),
    (date, date(2030, 1, 2)),
    (timedelta, timedelta(days=1, microseconds=5)),
    (Decimal, Decimal("0.10")),
    (UUID, UUID(int=7)),
    (PurePosixPath, PurePosixPath("/a/b")),
    (Colour, Colour.RED),
    (Literal["a", "b"], "b"),
    (tuple[int, str], (1, "a")),
    (set[int], {1, 2}),
    (dict[int, list[Point]], {1: [Point(2)]}),
    (Point, Point(1)),
    (Aliased, Aliased(uid=1, at=datetime(2030, 1, 1, tzinfo=UTC))),
    (Any, {"a": [1, None]}),
]


def echo_task(app, hint, stream="echo"):
    def echo(value: hint) -> hint:
        return value

    return app.task(stream=stream)(echo)


def test_values_come_back_as_they_went(app, tenure_server):
    jobs = [
        echo_task(app, hint, f"echo-{number}").enqueue(value)
        for number, (hint, value) in enumerate(VALUES)
    ]
    tenure_server.drain(app)
    for job, (_, value) in zip(jobs, VALUES, strict=True):
        assert (job.result(), type(job.result())) == (value, type(value))


def test_every_kind_and_name_of_parameter_works(app, tenure_server):
    @app.task
    def gather(a, b=2, /, *rest: int, self: str, _hidden: int = 0, json=None, **more: date):
        return repr([a, b, rest, self, _hidden, json, more])

    calls = [((1,), {"self": "s"}), ((1, 3, 4, 5), {"self": "s", "_hidden": 6, "a": date.min})]
    jobs = [gather.enqueue(*args, **kwargs) for args, kwargs in calls]
    tenure_server.drain(app)
    assert [job.result() for job in jobs] == [gather(*args, **kwargs) for args, kwargs in calls]


@pytest.mark.parametrize(
    ("hint", "value", "problem"),
    [
        (int, "many", "value: Input should be a valid integer"),
        (Annotated[int, Field(gt=0)], 0, "value: Input should be greater than 0"),
        (list[Point], [{"x": 1}, {}], "value.1.x: Field required"),
        (list[int], ["a"] * 9, "; and 6 more"),
        (Reading, Reading(level=math.inf), "value.level: Input should be a valid number"),
        (Any, object(), "Unable to serialize"),
        (SecretStr, "hunter2", "a secret would arrive masked"),
        (Login, Login(password="hunter2"), "a secret would arrive masked"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_stored(hint, value, problem, app, client):
    with pytest.raises(tenure.InvalidArgument, match="invalid arguments for echo") as refused:
        echo_task(app, hint).enqueue(value)
    assert problem in str(refused.value)
    assert client.streams() == []


def test_a_bad_call_or_option_is_refused(app):
    echo = echo_task(app, int)
    with pytest.raises(TypeError, match=r"echo\(\): missing a required argument: 'value'"):
        echo.enqueue()
    with pytest.raises(TypeError, match="unexpected keyword argument 'countdown'"):
        echo.using(countdown=5)
    for call in (echo.using(priority=500).enqueue, echo.using(priority=500).outgoing):
        with pytest.raises(tenure.InvalidArgument, match="priority is 500"):
            call(1)


def test_work_that_is_returned_or_too_large_is_no_result(app, tenure_server):
    def forgets_to_run(function):
        return functools.wraps(function)(lambda: function)

    lazy = app.task(stream="lazy")(forgets_to_run(lambda: 1)).enqueue()
    large = app.task(stream="large")(lambda: "x" * 2**20).enqueue()
    tenure_server.drain(app)
    with pytest.raises(tenure.JobFailed, match="invalid result: Unable to serialize"):
        lazy.result()
    with pytest.raises(tenure.JobFailed, match="invalid result: it has more than 1,048,576 bytes"):
        large.result()


def test_a_stored_result_that_no_longer_fits_is_an_error(app, tenure_server):
    job = echo_task(app, str).enqueue("text")
    tenure_server.drain(app)
    with pytest.raises(tenure.TenureError, match="invalid result of echo: Input should be"):
        echo_task(tenure.Worker(), int).job(job.receipt).result()


def test_a_bad_definition_is_refused_where_it_stands():
    def connect(to: socket.socket) -> None: ...
    def listen() -> socket.socket: ...
    def count():
        yield 1

    def größe(): ...

    app = tenure.Worker()
    for decorate, function, error, text in [
        (app.task, connect, tenure.InvalidArgument, "arguments of connect cannot travel.*socket"),
        (app.task, listen, tenure.InvalidArgument, "result of listen cannot travel.*socket"),
        (app.task, count, TypeError, "count is a generator"),
        (app.task, größe, tenure.InvalidArgument, "give the task a stream="),
        (app.task, "emails", TypeError, "a task must be a function, not str"),
        (app.task(processes=True), lambda: 1, TypeError, "at the top level of a module"),
        (app.task(stream="s", rate="fast"), lambda: 1, tenure.InvalidArgument, "rate"),
        (app.task(stream="s", concurrency=0), lambda: 1, tenure.InvalidArgument, "concurrency"),
        (app.cron("@daily", stream="s"), lambda day: 1, TypeError, "must take no arguments"),
        (app.cron, count, TypeError, "cron must be a str"),
    ]:
        with pytest.raises(error, match=text):
            decorate(function)
    with pytest.raises(TypeError, match=r"task\(\) got an unexpected keyword argument 'batch'"):
        app.task(batch=5)


def test_an_annotation_that_is_never_defined_stops_the_worker(app, tenure_server):
    @app.task
    def greet(user: "User") -> None: ...  # noqa: F821

    for use in (lambda: tenure_server.drain(app), lambda: greet.enqueue(1)):
        with pytest.raises(tenure.InvalidArgument, match=r"annotation of greet.*'User'"):
            use()
