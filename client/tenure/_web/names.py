"""Names of streams, groups and schedules as parts of a path: `{stream:name}` in a route.

"." and ".." are valid names, but browsers and curl remove them from a path. So a name may be
written after a "~", which no name contains.
"""

from starlette.convertors import Convertor, register_url_convertor


class _Name(Convertor[str]):
    regex = "[^/]+"

    def convert(self, value: str) -> str:
        return value.removeprefix("~")

    def to_string(self, value: str) -> str:
        return in_path(value)


def in_path(name: str) -> str:
    return f"~{name}" if name in (".", "..") else name


register_url_convertor("name", _Name())
