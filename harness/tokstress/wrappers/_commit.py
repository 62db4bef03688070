"""Moves what a call did on a replica to the master."""

from contextlib import ExitStack
from typing import Any

from tokstress.wrappers._blueprint import Replica
from tokstress.wrappers._master import Master
from tokstress.wrappers._state import _backends, _edits
from tokstress.wrappers._state._anatomy import Anatomy, Kind, kind_of, parts
from tokstress.wrappers._state._snapshot import Saved, read, write


class Conflict(RuntimeError):
    """What a call changed on its replica was changed by another meanwhile."""


class Stuck(TypeError):
    """What a call changed or returned cannot be moved from its replica."""


def commit(
    master: Master, replica: Replica, changed: list[Saved], result: Any, given: Any, *, known: bool
) -> Any:
    """Make a call's changes on the master, and give its result as if it had run there.

    `given` holds the call's arguments. `known` code keeps no other reference to what it stores. A replica
    that was changed cannot be used again.
    """
    originals = replica.blueprint.anatomy.nodes
    back = {id(twin): originals[key] for key, twin in replica.twins.items()}

    def home(value: Any) -> Any:
        if type(value) is tuple and id(value) not in back:
            items = tuple(map(home, value))
            return items if any(a is not b for a, b in zip(items, value, strict=True)) else value
        return back.get(id(value), value)

    with master.lock, ExitStack() as backends:
        for each in changed:
            if each.kind is Kind.BACKEND:
                backends.enter_context(_edits.log_of(home(each.node)).lock)
        master.refresh()
        states = [(each, _news(each)) for each in changed]
        theirs = Anatomy(given, stop=back.keys() | master.proxies.keys()).nodes
        stored = (state for each, state in states if each.kind is Kind.PLAIN)
        stop = {*back, *master.proxies, *master.blueprint.anatomy.nodes, *master.blueprint.anatomy.shared}
        new = Anatomy(result, given, *stored, stop=stop).nodes
        holders = [each for each in new.values() if any(home(p) is not p for p in parts(each))]
        stuck = [each.node for each, state in states if state is None]
        stuck += [e for e in holders if type(e) is not tuple and kind_of(type(e)) is not Kind.PLAIN]
        stuck += [e for e in new.values() if kind_of(type(e)) is Kind.COMPONENT and id(e) not in theirs]
        if stuck:
            raise Stuck(f"a {type(stuck[0]).__name__} that it changes or hands out cannot be followed")
        if not (before := replica.blueprint.snapshot.only(id(home(each.node)) for each in changed)).holds():
            raise Conflict("another call changed the same state while it ran")
        for each in holders:
            if type(each) is not tuple:
                write(each, list(map(home, read(each))))
        if changed:
            with master.changing(before):
                for each, state in states:
                    _carry(each, home(each.node), list(map(home, state)) if type(state) is list else state)
            master.refresh([key for key in new if key not in theirs] if known else ())
        return master.lend(home(result))


def _news(saved: Saved) -> Any:
    """What a changed node now holds; None if that cannot be written to another."""
    if saved.kind is Kind.BACKEND:
        return _backends.changes(saved.node, saved.state)
    return None if saved.kind is Kind.OPAQUE else read(saved.node)


def _carry(saved: Saved, to: Any, news: Any) -> None:
    if saved.kind is not Kind.BACKEND:
        return write(to, news)
    _backends.write(to, news)
    _backends.calm(saved.node)
    if _backends.difference(saved.node, to):
        raise Stuck("what it did to the backend's added tokens cannot be followed")
    return None
