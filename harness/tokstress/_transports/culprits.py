"""This module finds the parts of a subject that keep it from being pickled or unpickled."""

from __future__ import annotations

import io
import re
import traceback
from types import FunctionType
from typing import Any

from tokstress._core.calls import Place
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import graph
from tokstress._tracing.frames import subject_file
from tokstress._transports.arrival import Culprit, Obstacle, Pickling
from tokstress.wrappers import _backends

_MOST_CULPRITS = 4
_PICKLING_HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__")
_NOT_FOUND = re.compile(r"Can't get (?:local )?attribute '([\w.<>]+)' on <module '([\w.]+)'")
_NO_ATTRIBUTE = re.compile(r"module '([\w.]+)' has no attribute '([\w.]+)'")


def undumpable(subject: Any, transport: Pickling, error: BaseException) -> tuple[Culprit, ...]:
    """Return the parts of the subject that cannot be pickled, up to a limit.

    We pickle the subject again and note the last object that the pickler touched. Then we leave that object
    out, and look for the next.
    """
    found: list[Culprit] = []
    left_out: list[Any] = []
    while len(found) < _MOST_CULPRITS:
        failure = _try_to_pickle(subject, transport, left_out)
        if failure is None:
            break
        raised, touched = failure
        path, culprit = _locate(subject, touched)
        if any(culprit is each for each in left_out):
            break
        left_out.append(culprit)
        found.append(_describe_culprit(path, culprit, raised))
    # No part is found if the failure is intermittent, or lies in a `__deepcopy__`, which no pickler calls.
    return tuple(found) or (_describe_culprit("", subject, error),)


def _try_to_pickle(
    subject: Any, transport: Pickling, left_out: list[Any]
) -> tuple[BaseException, list[Any]] | None:
    """Pickle the subject without the `left_out` objects.

    On failure, return the error and the objects touched.
    """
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
    """Return the path and value of the last touched object that the subject holds.

    The very last touched object may not be one of those, since `__getstate__` may have just created it.
    """
    order = {id(value): number for number, value in enumerate(touched)}

    def edges_the_pickler_took(value: Any) -> Any:
        if all(getattr(type(value), name) is getattr(object, name) for name in _PICKLING_HOOKS):
            yield from graph.parts(value)  # With no pickling hook, the pickler reaches every part.
        edges = graph.parts_and_code(value)
        yield from (edge for edge in edges if id(edge[1]) in order or type(edge[1]) in graph.CONTAINERS)

    best: tuple[int, str, Any] = (-1, "", subject)
    # Prefer the path that the pickler took, since a shorter path may be one that it never takes.
    for edges in (edges_the_pickler_took, graph.parts_and_code):
        outer: dict[str, Any] = {}
        for path, value in graph.walk(subject, edges):
            if graph.is_resource(type(value)):
                outer[path] = value
            if order.get(id(value), -1) > best[0]:
                # Name a resource such as a queue, and not the lock inside it.
                holder = next((each for each in outer if path.startswith(each + ".")), None)
                order_touched = order[id(value)]
                if holder is None:
                    best = (order_touched, path, value)
                else:
                    best = (order_touched, holder, outer[holder])
            if best[0] == len(touched) - 1:
                return best[1:]
    return best[1:]


def _describe_culprit(path: str, culprit: Any, error: BaseException) -> Culprit:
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
        if name.endswith("<lambda>"):
            obstacle = "lambda"
        elif "<locals>" in name:
            obstacle = "local"
        else:
            obstacle = "misnamed"
    elif graph.is_resource(definition):
        obstacle = "inherited" if "inheritance" in outcome.text else "resource"
    else:
        obstacle = "native" if "cannot pickle" in outcome.text and outcome.place is None else "other"
    return Culprit(path, obstacle, name, outcome.text, _place_of_definition(definition) or outcome.place)


def _place_of_definition(definition: Any) -> Place | None:
    """Return the source line at which a function is defined, or for a class the line of its first method."""
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    for member in members:
        code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
        if code and (file := subject_file(code.co_filename)):
            return Place(file, code.co_firstlineno, code.co_name)
    return None


def suspect(error: BaseException) -> str:
    """Return the name of the module, class or function on which unpickling failed, or "" if unknown."""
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
