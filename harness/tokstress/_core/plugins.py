"""Loads the plugins that installed packages register as entry points."""

import re
from collections.abc import Container
from importlib.metadata import entry_points
from typing import Any

from tokstress._core.errors import UsageError


def load(group: str, seam: type) -> list[Any]:
    """Load the classes of an entry-point group. Each must be a complete subclass of `seam`.

    A broken plugin stops the run, since its checks would otherwise go missing unnoticed.
    """
    found = []
    for entry in sorted(entry_points(group=group), key=lambda each: each.name):
        try:
            found.append(loaded := entry.load())
            if seam not in getattr(loaded, "__mro__", ()) or loaded.__abstractmethods__:
                raise TypeError(f"it must be a subclass of {seam.__name__} that has all its methods")
        except Exception as error:
            raise UsageError(
                f"cannot load the plugin {entry.value}: {type(error).__name__}: {error}"
            ) from None
    return found


def by_name(group: str, seam: type, taken: Container[str]) -> dict[str, Any]:
    """Return an instance of each plugin in the group, by its `name`, which must not be in `taken`."""
    found: dict[str, Any] = {}
    for cls in load(group, seam):
        name = getattr(instance := cls(), "name", "")
        if not re.fullmatch(r"[a-z][a-z0-9_-]*(:\w+)?", name) or name in taken or name in found:
            raise UsageError(f"the plugin {cls.__name__} needs a lower-case `name` of its own; got {name!r}")
        found[name] = instance
    return found
