"""The addresses of the pages."""

from urllib.parse import quote, urlencode

from tenure._web.names import in_path


def with_query(path: str, /, **query: object) -> str:
    """A parameter that is None is left out."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True, safe=':')}" if given else path


def stream(name: str) -> str:
    return _path("streams", name)


def group(key: tuple[str, str], /, *more: object, **query: object) -> str:
    """`key` has the stream's name and the group's."""
    return with_query(_path("groups", *key, *more), **query)


def job(key: tuple[str, str], shard: int, offset: int) -> str:
    return group(key, "jobs", shard, offset)


def _path(*parts: object) -> str:
    return "".join(f"/{quote(in_path(str(part)), safe=':')}" for part in parts)
