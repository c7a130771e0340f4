"""The Jinja environment. Whatever a template prints stays text.

Markup is escaped. So are control characters and bidirectional overrides, with which a key or a
reason could pass for another.
"""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tenure._display import formatting
from tenure._web.dashboard import urls
from tenure._web.dashboard.display import figures


def _printable(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return formatting.printable(str(value)) if is_text else value


def _lines(text: str) -> Markup:
    """Keep a text's line breaks, which are otherwise printed as \\n."""
    return Markup("\n").join(map(formatting.printable, text.replace("\r\n", "\n").split("\n")))


def _with_code(text: str) -> Markup:
    """Set what stands between backticks as code."""
    parts = enumerate(map(formatting.printable, text.split("`")))
    return Markup().join(Markup("<code>%s</code>") % each if n % 2 else each for n, each in parts)


templates = Environment(
    loader=PackageLoader("tenure._web.dashboard"),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(urls=urls, version=version("tenure"))
templates.filters.update(
    age=figures.age,
    counted=formatting.counted,
    duration=formatting.duration,
    lines=_lines,
    number=figures.count,
    rate=figures.rate,
    relative=figures.relative,
    shortened=formatting.shortened,
    size=figures.size,
    timestamp=formatting.timestamp,
    with_code=_with_code,
)
