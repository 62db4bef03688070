"""Finds the objects that keep a subject from being dumped or loaded."""

from __future__ import annotations

import io
import re
import traceback
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tokstress._core.calls import Place
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import graph
from tokstress._tracing.frames import subject_file
from tokstress._transports.arrival import Culprit, Obstacle
from tokstress.wrappers import _backends

if TYPE_CHECKING:
    from tokstress._transports.transport import Transport

_MOST = 4
_HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__")
_NOT_FOUND = re.compile(r"Can't get (?:local )?attribute '([\w.<>]+)' on <module '([\w.]+)'")
_NO_ATTRIBUTE = re.compile(r"module '([\w.]+)' has no attribute '([\w.]+)'")


def undumpable(subject: Any, transport: Transport, error: BaseException) -> tuple[Culprit, ...]:
    """Dump again and note what the pickler touched last; leave that out, and look for the next."""
    found: list[Culprit] = []
    left_out: list[Any] = []
    while len(found) < _MOST and (failure := _attempt(subject, transport, left_out)):
        path, culprit = _locate(subject, failure[1])
        if any(culprit is each for each in left_out):
            break
        left_out.append(culprit)
        found.append(_named(path, culprit, failure[0]))
    # It may fail only now and then, or in a `__deepcopy__` that no pickler calls.
    return tuple(found) or (_named("", subject, error),)


def _attempt(
    subject: Any, transport: Transport, left_out: list[Any]
) -> tuple[BaseException, list[Any]] | None:
    base, protocol = transport.pickler()
    touched: list[Any] = []

    def reducer_override(self: Any, value: Any) -> Any:
        shared = transport.name == "deepcopy" and isinstance(value, type | FunctionType) and value is not int
        if shared or any(value is each for each in left_out):
            return int, ()
        touched.append(value)
        return base.reducer_override(self, value) if hasattr(base, "reducer_override") else NotImplemented

    try:
        type("Finder", (base,), {"reducer_override": reducer_override})(io.BytesIO(), protocol).dump(subject)
    except BaseException as error:
        return error, touched
    return None


def _locate(subject: Any, touched: list[Any]) -> tuple[str, Any]:
    """The last thing touched that the subject holds: `__getstate__` may have made the very last."""
    order = {id(value): number for number, value in enumerate(touched)}

    def followed(value: Any) -> Any:
        if all(getattr(type(value), name) is getattr(object, name) for name in _HOOKS):
            yield from graph.parts(value)  # all of which it would have come to
        edges = graph.parts_and_code(value)
        yield from (edge for edge in edges if id(edge[1]) in order or type(edge[1]) in graph.CONTAINERS)

    best: tuple[int, str, Any] = (-1, "", subject)
    # By the way that the pickler went, if there is one; a shorter way may be one that it never takes.
    for edges in (followed, graph.parts_and_code):
        outer: dict[str, Any] = {}
        for path, value in graph.walk(subject, edges):
            if graph.is_resource(type(value)):
                outer[path] = value
            if order.get(id(value), -1) > best[0]:
                # A queue is the thing to name, and not the lock inside it.
                holder = next((each for each in outer if path.startswith(each + ".")), None)
                best = (order[id(value)], *((path, value) if holder is None else (holder, outer[holder])))
            if best[0] == len(touched) - 1:
                return best[1:]
    return best[1:]


def _named(path: str, culprit: Any, error: BaseException) -> Culprit:
    outcome = outcome_of(Raised(error))
    if _backends.is_backend(culprit):
        for name in _backends.COMPONENTS:
            if _backends.component_state(culprit, name) == b"":
                return Culprit(f"{path}.{name}", "component", name.replace("_", "-"), outcome.text)
    is_cached = type(culprit).__name__ == "_lru_cache_wrapper"
    definition = culprit if is_cached or issubclass(type(culprit), type | FunctionType) else type(culprit)
    name = graph.full_name(definition).removeprefix("builtins.")
    obstacle: Obstacle
    if is_cached:
        obstacle = "lru_cache"
    elif definition is culprit:
        obstacle = "lambda" if name.endswith("<lambda>") else "local" if "<locals>" in name else "misnamed"
    elif graph.is_resource(definition):
        obstacle = "inherited" if "inheritance" in outcome.text else "resource"
    else:
        obstacle = "native" if "cannot pickle" in outcome.text and outcome.place is None else "other"
    return Culprit(path, obstacle, name, outcome.text, _home(definition) or outcome.place)


def _home(definition: Any) -> Place | None:
    """Where it was written; for a class, where its first method was."""
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    for member in members:
        code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
        if code and (file := subject_file(code.co_filename)):
            return Place(file, code.co_firstlineno, code.co_name)
    return None


def suspect(error: BaseException) -> str:
    """The module, or the class or function in it, that loading stumbled over."""
    if isinstance(error, ImportError) and error.name:
        return error.name
    if match := _NOT_FOUND.search(str(error)):
        return f"{match[2]}.{match[1]}"
    if match := _NO_ATTRIBUTE.search(str(error)):
        return f"{match[1]}.{match[2]}"
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if "self" in frame.f_locals and subject_file(frame.f_code.co_filename):
            return graph.full_name(type(frame.f_locals["self"]))
    return ""
