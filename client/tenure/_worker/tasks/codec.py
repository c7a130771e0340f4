"""A task's arguments and result as JSON, checked against its annotations.

The payload is an object with a member for each argument that was given, by its parameter's name.
An argument that was left out is not sent, so it gets the default of the code that runs the job.
A result of None is not stored at all, which makes the completion a plain and cheaper one.

No error here quotes a value, since reasons end up in logs and dead letters.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from inspect import BoundArguments, Parameter
from typing import Any, NotRequired, cast, get_type_hints

from pydantic import (
    ConfigDict,
    PydanticUserError,
    RootModel,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict

from tenure._types.errors import InvalidArgument, TenureError
from tenure._types.records import Message
from tenure._worker.current import current_job
from tenure._worker.failures import Fail
from tenure._worker.runners.return_values import value_of_async, value_of_plain
from tenure._worker.tasks import round_trip
from tenure_proto.limits import MAX_RESULT_BYTES

_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")
_MAX_PROBLEMS_NAMED = 3

_Model = type[RootModel[Any]]


class UnresolvedAnnotation(InvalidArgument):
    """It names something that its module has not defined, or not yet."""


class _Misfit(Exception):
    """A value does not fit its annotation. The text names the field."""


class Codec:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = function.__name__
        self.signature = inspect.signature(function)
        kinds = {parameter.kind for parameter in self.signature.parameters.values()}
        self._needs_positions = bool(kinds & {Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL})

    def __reduce__(self) -> tuple[Callable[..., "Codec"], tuple[object, ...]]:
        if self._is_behind_its_task():  # Pickle would look the function up, and find the task.
            return _codec_of_task, _import_path(self._function)
        return Codec, (self._function,)

    def check_importable(self) -> None:
        """Raise `InvalidArgument` if another process could not find this very function."""
        function, path = self._function, _import_path(self._function)
        if _named(*path) is function or inspect.ismethod(function) or self._is_behind_its_task():
            return
        raise InvalidArgument(
            f"processes=True needs a function that another process can import, but "
            f"{'.'.join(path)} is another; put @app.task above its other decorators"
        )

    def check(self) -> None:
        """Raise `InvalidArgument` for an annotation that pydantic cannot work with."""
        _ = self._arguments, self._result

    def encode_arguments(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> bytes:
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        try:
            return _encode(self._arguments, given)
        except _Misfit as misfit:
            raise InvalidArgument(f"invalid arguments for {self._name}: {misfit}") from None

    def decode_result(self, result: bytes | None) -> Any:
        try:
            return _decode(self._result, result or b"null")
        except _Misfit as misfit:
            raise TenureError(f"invalid result of {self._name}: {misfit}") from None

    def handle(self, message: Message) -> None:
        self._keep_result(value_of_plain(self._call(message)))

    async def handle_async(self, message: Message) -> None:
        self._keep_result(await value_of_async(self._call(message)))

    def _is_behind_its_task(self) -> bool:
        """Whether the function's name in its module now means its task, as after `@app.task`."""
        codec = getattr(_named(*_import_path(self._function)), "_codec", None)
        return codec is not None and codec._function is self._function

    def _call(self, message: Message) -> Any:
        try:
            bound = BoundArguments(
                self.signature, _decode(self._arguments, message.payload or b"{}")
            )
        except _Misfit as misfit:
            raise Fail(f"invalid arguments: {misfit}") from None
        if self._needs_positions:  # Otherwise a decorator may supply what was left out.
            bound.apply_defaults()
        return self._function(*bound.args, **bound.kwargs)

    def _keep_result(self, value: object) -> None:
        """A bad result makes a dead letter, since a retry would do the work again for nothing."""
        try:
            result = _encode(self._result, value)
        except _Misfit as misfit:
            raise Fail(f"invalid result: {misfit}") from None
        if len(result) > MAX_RESULT_BYTES:
            raise Fail(f"invalid result: it has more than {MAX_RESULT_BYTES:,} bytes")
        current_job(self._name).result = None if result == b"null" else result

    @cached_property
    def _hints(self) -> dict[str, Any]:
        try:
            return get_type_hints(self._function, include_extras=True)
        except Exception as error:
            raise self._unresolved(error) from None

    @cached_property
    def _arguments(self) -> _Model:
        fields = {
            name: _field(parameter, self._hints.get(name, Any))
            for name, parameter in self.signature.parameters.items()
        }
        arguments = cast(Any, TypedDict)("Arguments", fields)
        configure = with_config(_JSON | ConfigDict(extra="forbid"))
        return self._model_of("the arguments", configure(arguments))

    @cached_property
    def _result(self) -> _Model:
        return self._model_of("the result", self._hints.get("return", Any))

    def _model_of(self, what: str, hint: Any) -> _Model:
        """A `TypeAdapter` of a `TypedDict` would read bytes as base64, but write them as UTF-8."""
        namespace = {
            "__module__": __name__,
            "__annotations__": {"root": hint},
            "model_config": _JSON,
        }
        try:
            model: _Model = type("Value", (RootModel[Any],), namespace)
            model.model_rebuild()  # This raises if a field inside it has an unknown type.
        except NameError as error:
            raise self._unresolved(error) from None
        except PydanticUserError as error:
            # The later sentences advise allowing any type, which would still not give JSON.
            cause = error.message.partition(". ")[0]
            raise InvalidArgument(
                f"{what} of {self._name} cannot travel as JSON: {cause}"
            ) from None
        return model

    def _unresolved(self, error: Exception) -> UnresolvedAnnotation:
        cause = str(error).partition("\n")[0]
        return UnresolvedAnnotation(f"an annotation of {self._name} cannot be read: {cause}")


def _import_path(function: Callable[..., Any]) -> tuple[str, str]:
    return function.__module__, function.__qualname__


def _named(module: str, qualified_name: str) -> Any:
    found: Any = import_module(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _codec_of_task(module: str, qualified_name: str) -> Codec:
    codec: Codec = _named(module, qualified_name)._codec
    return codec


def _field(parameter: Parameter, hint: Any) -> Any:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return NotRequired[tuple[hint, ...]]
    if parameter.kind is Parameter.VAR_KEYWORD:
        return NotRequired[dict[str, hint]]
    return hint if parameter.default is Parameter.empty else NotRequired[hint]


def _encode(model: _Model, value: object) -> bytes:
    """It reads the JSON back, so that what the other end would refuse is refused here."""
    try:
        valid = model.model_validate(value)
        data = valid.model_dump_json(by_alias=False, round_trip=True, warnings=False).encode()
    except ValidationError as error:
        raise _misfit(error) from None
    except ValueError as error:
        raise _Misfit(str(error)) from None
    for difference in round_trip.differences(valid.root, _decode(model, data)):
        if not round_trip.is_expected(difference):
            kinds = (type(each).__name__ for each in (difference.sent, difference.received))
            change = "this {} would be read back from JSON as a different {}".format(*kinds)
            raise _Misfit(_at(difference.path, change))
    # Validation decodes a str as base64 where bytes are wanted, which the caller did not mean.
    for path, given, taken in round_trip.differences(value, valid.root):
        if isinstance(given, str) and isinstance(taken, bytes):
            raise _Misfit(_at(path, "Input should be bytes, not a str"))
    return data


def _decode(model: _Model, data: bytes) -> Any:
    try:
        return model.model_validate_json(data, by_name=True).root
    except ValidationError as error:
        raise _misfit(error) from None


def _misfit(error: ValidationError) -> _Misfit:
    problems = [_at(each["loc"], each["msg"]) for each in error.errors()[:_MAX_PROBLEMS_NAMED]]
    if unnamed := error.error_count() - len(problems):
        problems.append(f"and {unnamed:,} more")
    return _Misfit("; ".join(problems))


def _at(path: tuple[object, ...], problem: str) -> str:
    return f"{'.'.join(map(str, path))}: {problem}" if path else problem
