"""Which values travel, and how a bad one or a bad definition is refused."""

import dataclasses
import enum
import functools
import math
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr

import tenure
from tests.worker.tasks import photos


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


@dataclasses.dataclass
class Offset:
    x: int
    data: bytes = b""


class Command(BaseModel):
    dry_run: bool = Field(False, exclude=True)
    limit: float | None = None


class LongCommand(Command):
    minutes: int = 5


class Unvalidated(BaseModel):
    folder: PurePosixPath = "/a"
    colour: Colour = "red"


class Unlimited(BaseModel):
    limit: float | None = math.inf


class Team(BaseModel):
    lead: "Undefined"  # noqa: F821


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
    (int | str, "1"),
    (Point | Colour, Colour.RED),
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


def test_the_changes_that_are_documented_are_allowed(app, tenure_server):
    repeated_hour = datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)
    cases = [
        (Any, {1: (date(2030, 1, 2), Reading(level=1))}, "{'1': ['2030-01-02', {'level': 1.0}]}"),
        (Command, LongCommand(), "dry_run=False limit=None"),
        (datetime, repeated_hour, "2030-10-27 02:30:00+01:00"),
        (list[float], [math.nan], "[nan]"),
        (Unvalidated, Unvalidated(), str(Unvalidated(folder="/a", colour="red"))),
        (Point, {"x": "3"}, str(Point(3))),
    ]
    jobs = [
        echo_task(app, hint, f"echo-{number}").enqueue(value)
        for number, (hint, value, _) in enumerate(cases)
    ]
    tenure_server.drain(app)
    assert [str(job.result()) for job in jobs] == [text for *_, text in cases]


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
        (
            BaseModel,
            Command(),
            "this Command would be read back from JSON as a different BaseModel",
        ),
        (Unlimited, Unlimited(), "value.limit: this float would"),
        (Any, object(), "Unable to serialize"),
        (SecretStr, "hunter2", "value: this SecretStr would be read back from JSON as a different"),
        (Any, SecretStr("hunter2"), "value: this SecretStr would"),
        (Login, Login(password="hunter2"), "value.password: this SecretStr would"),
        (
            Point | Offset,
            Offset(1),
            "this Offset would be read back from JSON as a different Point",
        ),
        (Command, Command(dry_run=True), "value.dry_run: this bool would"),
        (Command, Command(limit=math.inf), "value.limit: this float would"),
        (Annotated[int, AfterValidator(lambda dollars: 100 * dollars)], 1, "this int would"),
        (str | bytes, b"abc", "this bytes would be read back from JSON as a different str"),
        (bytes | str, "abcd", "this str would be read back from JSON as a different bytes"),
        (list[bytes], ["abcd"], "value.0: Input should be bytes, not a str"),
        (dict[str, Any], {"a": [math.inf]}, "value.a.0: this float would"),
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


def test_a_task_works_over_other_decorators(app, tenure_server):
    def in_a_pool_with_a_database(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            with ThreadPoolExecutor() as pool:
                return pool.submit(function, *args, database="db", **kwargs)

        return wrapper

    @app.task
    @in_a_pool_with_a_database
    def look_up(key: str, database: str = "") -> str:
        return f"{key} in {database}"

    @app.cron("@daily", stream="daily")
    @app.task
    async def sum_up() -> int:
        return 3

    jobs = look_up.enqueue("k"), sum_up.enqueue()
    tenure_server.drain(app)
    assert [job.result() for job in jobs] == ["k in db", 3]


def test_work_that_is_returned_or_too_large_is_no_result(app, tenure_server):
    lazy = app.task(stream="lazy", max_attempts=1)(lambda: (each for each in [1])).enqueue()
    large = app.task(stream="large")(lambda: "x" * 2**20).enqueue()
    tenure_server.drain(app)
    with pytest.raises(tenure.JobFailed, match="returned a generator, so its work was not done"):
        lazy.result()
    with pytest.raises(tenure.JobFailed, match="invalid result: it has more than 1,048,576 bytes"):
        large.result()


def test_a_child_runs_the_very_function_or_none(app, tenure_server):
    job = app.task(stream="bound", processes=True)(PurePosixPath("/a").is_absolute).enqueue()
    tenure_server.drain(app)
    assert job.result() is True

    wrapped = functools.wraps(echo_task)(lambda: "another")
    app.task(processes=True)(wrapped)
    with pytest.raises(tenure.InvalidArgument, match=r"put @app\.task above its other decorators"):
        tenure_server.drain(app)


def test_a_task_is_pickled_by_name_and_is_no_method(app):
    assert pickle.loads(pickle.dumps(photos.notify)) is photos.notify
    with pytest.raises((TypeError, RuntimeError)) as refused:  # Python 3.11 wraps it.

        class Mailer:
            @app.task
            def send(self): ...

    assert "send is a method" in str(refused.value.__cause__ or refused.value)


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
        (app.cron("@daily", stream="s"), lambda day: 1, TypeError, "must need no arguments"),
        (app.cron, count, TypeError, "cron must be a str"),
    ]:
        with pytest.raises(error, match=text):
            decorate(function)
    with pytest.raises(TypeError, match=r"task\(\) got an unexpected keyword argument 'batch'"):
        app.task(batch=5)


@pytest.mark.parametrize("hint", ["Undefined", Team, "math.Undefined"], ids=str)
def test_an_annotation_that_is_never_defined_stops_the_worker(hint, app, tenure_server):
    echo = echo_task(app, hint)
    for use in (lambda: tenure_server.drain(app), lambda: echo.enqueue(1)):
        with pytest.raises(tenure.InvalidArgument, match=r"annotation of echo.*'Undefined'"):
            use()
