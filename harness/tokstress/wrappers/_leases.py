"""Gives one caller a real tokenizer, and takes back whatever was done to it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tokstress.wrappers._pool import Pool
from tokstress.wrappers._state import _backends
from tokstress.wrappers._state._anatomy import Anatomy, Kind
from tokstress.wrappers._state._snapshot import Snapshot


@contextmanager
def leased(pool: Pool, part: Any) -> Iterator[Any]:
    with pool.slot() as slot:
        if (replica := pool.take_out(slot, part)) is None:
            yield from _of_the_master(pool, part)
            return
        weights = replica.weight_marks()
        try:
            yield replica.twins[id(part)]
        finally:
            slot.replica = replica if replica.snapshot.restore() else None
        if weights != replica.weight_marks():
            raise RuntimeError("the lease changed weights, which are shared, so every caller now sees that")


def _of_the_master(pool: Pool, part: Any) -> Iterator[Any]:
    with pool.changing:
        anatomy = Anatomy(part)
        # What guards itself, such as a connection pool, may be in use by threads that we do not hold up.
        guarded = {id(each) for each in anatomy.of(Kind.PLAIN) if _has_lock(each)}
        guarded -= {id(part), *map(id, anatomy.tokenizers)}
        before = Snapshot.of(Anatomy(part, *anatomy.tokenizers, stop=guarded).nodes.values())
        with pool.master.changing(before):
            with ExitStack() as backends:
                for each in anatomy.backends:
                    backends.enter_context(_backends.restorable(each))
                yield part
            if not before.restore():
                raise RuntimeError("the lease changed a native object of a tokenizer that has no copies")


def _has_lock(node: Any) -> bool:
    return any(type(each).__module__ == "_thread" for each in getattr(node, "__dict__", {}).values())
