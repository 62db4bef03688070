"""The registry lists the built-in transports and those of plugins, and selects among them by name."""

import copy
import pickle
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from tokstress._core import plugins
from tokstress._core.errors import UsageError, unknown
from tokstress._transports import dumping
from tokstress._transports.arrival import Arrival
from tokstress._transports.data_loader import DataLoaderWorker
from tokstress._transports.interpreter import Interpreter
from tokstress._transports.libraries import LIBRARIES
from tokstress._transports.multiprocess import CHANNELS, START_METHODS, Channel
from tokstress._transports.pickles import Cloudpickle, Copy, Deepcopy, Pickle
from tokstress._transports.transport import Task, Transport

_ALL: tuple[Transport, ...] = (
    *map(Pickle, range(2, pickle.HIGHEST_PROTOCOL + 1)),
    Cloudpickle(),
    Deepcopy(),
    Copy(),
    *(Channel(channel, method) for channel in CHANNELS for method in START_METHODS),
    Interpreter(),
    *map(DataLoaderWorker, START_METHODS),
    *LIBRARIES,
)
_BUILT_IN = {each.name: each for each in _ALL}


@cache
def added() -> dict[str, Transport]:
    """Return the transports that plugins add, by name."""
    taken = ("all", "none", *START_METHODS, *map(channel, _BUILT_IN))
    return plugins.by_name("tokstress.transports", Transport, taken)


def named(name: str) -> Transport:
    # Ours come first, so that a child process usually need not search for plugins.
    if found := _BUILT_IN.get(name) or added().get(name):
        return found
    raise unknown("transport", name, every())


def select(names: Sequence[str]) -> tuple[str, ...]:
    """Return the names of the transports that the user's `names` select. No names select the same as `all`.

    A name is a channel (`queue`), a start method (`spawn`), both (`queue:spawn`), `all` or `none`.
    """
    if "none" in names:
        if set(names) != {"none"}:
            raise UsageError("the transport 'none' cannot be combined with others")
        return ()
    known = ("all", "none", *map(channel, every()), *START_METHODS, *every())
    for name in names:
        if name not in known:
            raise unknown("transport", str(name), dict.fromkeys(known))
    usual = [each for each in every() if (not names or "all" in names) and not named(each).on_request]
    return tuple(each for each in every() if each in usual or {each, *each.split(":")} & set(names))


def require_installed(names: Sequence[str]) -> None:
    for transport in map(named, select(names)):
        if transport.on_request and (problem := transport.missing()):
            raise UsageError(problem)


def every() -> tuple[str, ...]:
    return *_BUILT_IN, *added()


def channel(name: str) -> str:
    return name.partition(":")[0]


def variant(name: str) -> str:
    """Return the protocol or start method in a transport's name, such as "spawn" in "queue:spawn"."""
    return name.partition(":")[2]


def groups(names: Iterable[str]) -> list[tuple[str, ...]]:
    """Group the names of transports that can share one receiving process."""
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(named(name).group(), []).append(name)
    return [tuple(group) for group in found.values()]


def carry(subject: Any, names: Sequence[str], task: Task) -> Iterator[Arrival]:
    """Send the subject over each of the named transports, which must form one of the `groups`."""
    group = [*map(named, names)]
    return group[0].carry_all(group, subject, task)


def round_trip(subject: Any, name: str) -> Any:
    """Copy the subject within this process, in the way that the named transport would copy it."""
    return copy.deepcopy(subject) if name == "deepcopy" else pickle.loads(dumping.dumps(subject, named(name)))
