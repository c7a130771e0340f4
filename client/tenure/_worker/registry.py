"""All that a program has given its worker to run."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from tenure._types.errors import InvalidArgument
from tenure._worker.background import Background
from tenure._worker.functions import check_importable, name_of
from tenure._worker.handlers import Handler
from tenure._worker.hooks import Hooks


@dataclass(frozen=True)
class Registry:
    handlers: list[Handler] = field(default_factory=list)
    backgrounds: list[Background] = field(default_factory=list)
    hooks: Hooks = field(default_factory=Hooks)

    def add_handler(self, handler: Handler) -> None:
        for other in self.handlers:
            if (other.stream, other.group) == (handler.stream, handler.group):
                group = f"{handler.stream}/{handler.group}"
                raise InvalidArgument(f"{group} is handled by {other.name} already")
        self.handlers.append(handler)

    def add_background(self, background: Background) -> None:
        if any(other.name == background.name for other in self.backgrounds):
            raise InvalidArgument(f"{background.name} runs already; give this one another name=")
        self.backgrounds.append(background)

    def only(self, names: Iterable[str] | None) -> Self:
        """Keep what is named by its function, its stream or STREAM/GROUP. None keeps all."""
        if names is None:
            return self
        wanted = {names} if isinstance(names, str) else set(names)
        known = {each.name for each in self.backgrounds}.union(*map(_names_of, self.handlers))
        if unknown := sorted(wanted - known):
            offered = {each.name for each in self.handlers} | {e.name for e in self.backgrounds}
            raise InvalidArgument(
                f"the worker has nothing named {unknown[0]!r}; it has {', '.join(sorted(offered))}"
            )
        return replace(
            self,
            handlers=[each for each in self.handlers if wanted & _names_of(each)],
            backgrounds=[each for each in self.backgrounds if each.name in wanted],
        )

    def needs_hooks_here(self) -> bool:
        """Whether any of its work is done outside child processes."""
        return bool(self.backgrounds) or not all(each.processes for each in self.handlers)

    def check(self) -> None:
        """Raise `InvalidArgument` unless the parts can run together."""
        if not (self.handlers or self.backgrounds):
            raise InvalidArgument(
                "the worker has no handlers; add one with @app.task or @app.handler(...)"
            )
        hooks = self.hooks
        for handler in self.handlers:
            handler.check()
            for middleware in hooks.middleware:
                if inspect.isasyncgenfunction(middleware) and not handler.is_async:
                    raise InvalidArgument(
                        f"the middleware {name_of(middleware)} is async, and so cannot wrap "
                        f"{handler.name}, a plain def; a plain generator can wrap both kinds"
                    )
        if any(handler.processes for handler in self.handlers):
            try:
                for function in (*hooks.middleware, *hooks.on_startup, *hooks.on_shutdown):
                    check_importable(function)
            except TypeError as error:
                raise InvalidArgument(str(error)) from None


def _names_of(handler: Handler) -> set[str]:
    return {handler.name, handler.stream, f"{handler.stream}/{handler.group}"}
