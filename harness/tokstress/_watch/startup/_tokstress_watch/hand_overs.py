"""Hooks the ways in which threads and tasks hand each other work and tokenizers, to pass on their clocks."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any

from . import order
from .order import HAND_OVER, HandOver, Job, Permit, current_caller, local
from .patching import around, replace, safely
from .stacks import is_a_tokenizer, is_called_by_a_library, users_line

if TYPE_CHECKING:
    from . import AfterImport

_MOST_ITEMS = 4096
"""Past this we forget a queue's items. That can cost a run its pass, but cannot hide a race."""
_IS_A_PYTHON_CLASS, _IS_IMMUTABLE = 1 << 9, 1 << 8


def install(after_import: AfterImport) -> None:
    """Hook each module when the program imports it. We import none, since gevent must come before some."""
    hooks = {
        "threading": _hook_threads,
        "queue": _hook_queues,
        "concurrent.futures._base": _hook_futures,
        "concurrent.futures.thread": _hook_executors,
        "asyncio": _hook_asyncio,
        "http.server": _hook_http_servers,
    }
    after_import(hooks.__contains__, lambda module: safely(hooks[module.__name__], module))


def _new_job(*, pool_can_grow: bool = False) -> HandOver:
    caller, job = current_caller(), Job(pool_can_grow=pool_can_grow)
    if loop := order.running_loop():
        job = job._replace(permits=order.held_permits(), task=order.task_id(), loop=weakref.ref(loop))
    return HandOver(caller.clock(), users_line(sys._getframe()) or caller.handed_at, job)


def _attach_clock(self: Any, *_: object) -> None:
    if caller := getattr(local, "caller", None):  # a starting thread sets an event before it has a name
        vars(self)[HAND_OVER] = HandOver(caller.clock())


def _receive_attached(self: Any, *_: object) -> None:
    current_caller().receive(vars(self).get(HAND_OVER))


def _hook_threads(threading: Any) -> None:
    def starting(thread: Any) -> None:
        vars(thread)[HAND_OVER] = _new_job()

    def joined(thread: Any, _: object) -> None:
        if not thread.is_alive() and (theirs := vars(thread).get("_tokstress_caller")):
            current_caller().receive(HandOver(theirs.clock()))

    around(threading.Thread, "start", starting)
    around(threading.Thread, "join", after=joined)
    if _can_be_patched(threading.Event):
        around(threading.Event, "set", _attach_clock)
        around(
            threading.Event, "wait", after=lambda self, is_set: _receive_attached(self) if is_set else None
        )


def _hook_futures(futures: Any) -> None:
    def got_result(future: Any, _: object) -> None:
        # A server's own loop, such as gunicorn's, reads each result in a callback, which orders no requests.
        if not (future._done_callbacks and is_called_by_a_library(sys._getframe())):
            _receive_attached(future)

    around(futures.Future, "set_result", _attach_clock)
    around(futures.Future, "result", after=got_result)


def _hook_executors(module: Any) -> None:
    def submitting(executor: Any, *_: object) -> None:
        local.pool_can_grow = executor._max_workers > 1

    def queueing(item: Any, *_: object) -> None:
        vars(item)[HAND_OVER] = _new_job(pool_can_grow=getattr(local, "pool_can_grow", False))

    around(module.ThreadPoolExecutor, "submit", submitting)
    around(module._WorkItem, "__init__", queueing)
    around(module._WorkItem, "run", _receive_attached)


def _hook_http_servers(module: Any) -> None:
    """Treat each request as a job. One connection stays on one thread, but a second would get its own."""

    def parsing(handler: Any) -> None:
        if isinstance(getattr(handler, "server", None), module.socketserver.ThreadingMixIn):
            current_caller().begin(Job(pool_can_grow=True))

    around(module.BaseHTTPRequestHandler, "parse_request", parsing)


def _before_put(queue: Any, item: object = None, *_: object) -> None:
    """Attach the sender's clock to the item. It is not kept for the queue, whose other items imply no order.

    An item that is put back keeps its permit. One that is in the queue twice has two, and is not exclusive.
    """
    items = vars(queue).setdefault(HAND_OVER, {})
    if len(items) >= _MOST_ITEMS or len(items.get(id(item), ())) >= _MOST_ITEMS:
        items.clear()
    returned, hand_over = order.release((id(queue), id(item))), _new_job()
    permit = returned or Permit((id(queue), id(item)), is_exclusive=is_a_tokenizer(item))
    permit.is_exclusive |= bool(returned)
    permit.seen = order.merged(permit.seen, hand_over.seen)
    # An item that is put back, such as a connection, orders only the calls that are made while it is held.
    items.setdefault(id(item), []).append((permit, None if returned else hand_over))


def _after_get(queue: Any, item: object) -> None:
    items = vars(queue).get(HAND_OVER, {})
    try:
        permit, hand_over = items[id(item)].pop(0)
    except LookupError:
        return
    if not items.get(id(item)):
        items.pop(id(item), None)
    thread = sys.modules["threading"].current_thread()
    if hand_over and type(thread).__module__.startswith("anyio.") and vars(thread).get("queue") is queue:
        current_caller().receive(hand_over._replace(job=hand_over.job._replace(pool_can_grow=True)))
        return
    order.take(permit)
    if hand_over:  # a pool's worker stays on the job that the pool gave it
        current_caller().receive(
            hand_over._replace(job=None) if current_caller().job.pool_can_grow else hand_over
        )


def _hook_queues(queue: Any) -> None:
    if _can_be_patched(queue.Queue):
        around(queue.Queue, "put", _before_put)
        around(queue.Queue, "get", after=_after_get)


def _hook_asyncio(asyncio: Any) -> None:
    around(asyncio.Queue, "put_nowait", _before_put)
    around(asyncio.Queue, "get_nowait", after=_after_get)
    for cls in (asyncio.Lock, asyncio.Semaphore):
        _hook_asyncio_lock(cls)


def _hook_asyncio_lock(cls: Any) -> None:
    original = cls.acquire
    permits: weakref.WeakKeyDictionary[Any, Permit | None] = weakref.WeakKeyDictionary()

    def acquired(lock: Any) -> None:
        if lock not in permits:  # a semaphore that has room left lets another in too
            permits[lock] = Permit(id(lock), is_exclusive=True) if lock.locked() else None
        if permit := permits[lock]:
            order.take(permit)

    async def acquire(self: Any) -> Any:
        result = await original(self)
        safely(acquired, self)
        return result

    def releasing(lock: Any) -> None:
        order.release(id(lock))

    replace(cls, "acquire", acquire)
    around(cls, "release", releasing)


def _can_be_patched(cls: type) -> bool:
    """False for the native classes that gevent swaps in. Those serve greenlets, which need no ordering."""
    return cls.__flags__ & (_IS_A_PYTHON_CLASS | _IS_IMMUTABLE) == _IS_A_PYTHON_CLASS
