"""Puts hooks on the ways in which threads and tasks hand work and tokenizers to each other."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any

from . import order
from .order import HANDED, Job, News, Permit, local, me
from .patching import around, replace, safely
from .stacks import is_a_tokenizer, is_library_model, users_line

if TYPE_CHECKING:
    from . import AfterImport

_MOST_ITEMS = 4096
"""Past this a queue's items are forgotten, which can only cost a pass."""
_IS_A_PYTHON_CLASS, _IS_IMMUTABLE = 1 << 9, 1 << 8


def install(after_import: AfterImport) -> None:
    """Each module gets its hooks when the program imports it: gevent needs some to be imported after it."""
    hooks = {
        "threading": _on_threads,
        "queue": _on_queues,
        "concurrent.futures._base": _on_futures,
        "concurrent.futures.thread": _on_executors,
        "asyncio": _on_asyncio,
        "http.server": _on_http_servers,
    }
    after_import(hooks.__contains__, lambda module: safely(hooks[module.__name__], module))


def _new_job(*, pool_can_grow: bool = False) -> News:
    caller, job = me(), Job(pool_can_grow=pool_can_grow)
    if loop := order.running_loop():
        job = job._replace(permits=order.held(), task=order.task(), loop=weakref.ref(loop))
    return News(caller.clock(), users_line(sys._getframe()) or caller.handed_at, job)


def _leave(self: Any, *_: object) -> None:
    if caller := getattr(local, "caller", None):  # a starting thread sets an event before it has a name
        vars(self)[HANDED] = News(caller.clock())


def _take(self: Any, *_: object) -> None:
    me().learn(vars(self).get(HANDED))


def _on_threads(threading: Any) -> None:
    def starting(thread: Any) -> None:
        vars(thread)[HANDED] = _new_job()

    def joined(thread: Any, _: object) -> None:
        if not thread.is_alive() and (theirs := vars(thread).get("_tokstress_caller")):
            me().learn(News(theirs.clock()))

    around(threading.Thread, "start", starting)
    around(threading.Thread, "join", after=joined)
    if _can_be_changed(threading.Event):
        around(threading.Event, "set", _leave)
        around(threading.Event, "wait", after=lambda self, is_set: _take(self) if is_set else None)


def _on_futures(futures: Any) -> None:
    def got_result(future: Any, _: object) -> None:
        # A server's own loop, such as gunicorn's, is called back for every request and waits for none.
        if not (future._done_callbacks and is_library_model(sys._getframe())):
            _take(future)

    around(futures.Future, "set_result", _leave)
    around(futures.Future, "result", after=got_result)


def _on_executors(module: Any) -> None:
    def submitting(executor: Any, *_: object) -> None:
        local.pool_can_grow = executor._max_workers > 1

    def queueing(item: Any, *_: object) -> None:
        vars(item)[HANDED] = _new_job(pool_can_grow=getattr(local, "pool_can_grow", False))

    around(module.ThreadPoolExecutor, "submit", submitting)
    around(module._WorkItem, "__init__", queueing)
    around(module._WorkItem, "run", _take)


def _on_http_servers(module: Any) -> None:
    """A kept-alive connection brings all its requests to one thread; another would get its own."""

    def parsing(handler: Any) -> None:
        if isinstance(getattr(handler, "server", None), module.socketserver.ThreadingMixIn):
            me().begin(Job(pool_can_grow=True))

    around(module.BaseHTTPRequestHandler, "parse_request", parsing)


def _putting(queue: Any, item: object = None, *_: object) -> None:
    """What is known goes with each item, and not with the queue: the other items say nothing of this one.

    An item that is put back keeps its permit. One that is in the queue twice has two, and guards nothing.
    """
    items = vars(queue).setdefault(HANDED, {})
    if len(items) >= _MOST_ITEMS or len(items.get(id(item), ())) >= _MOST_ITEMS:
        items.clear()
    returned, news = order.give_up((id(queue), id(item))), _new_job()
    permit = returned or Permit((id(queue), id(item)), is_a_guard=is_a_tokenizer(item))
    permit.is_a_guard |= bool(returned)
    permit.seen = order.merged(permit.seen, news.seen)
    # What is lent and put back, such as a connection, orders only the calls that are made while it is held.
    items.setdefault(id(item), []).append((permit, None if returned else news))


def _got(queue: Any, item: object) -> None:
    items = vars(queue).get(HANDED, {})
    try:
        permit, news = items[id(item)].pop(0)
    except LookupError:
        return
    if not items.get(id(item)):
        items.pop(id(item), None)
    thread = sys.modules["threading"].current_thread()
    if news and type(thread).__module__.startswith("anyio.") and vars(thread).get("queue") is queue:
        me().learn(news._replace(job=news.job._replace(pool_can_grow=True)))
        return
    order.take(permit)
    if news:  # a pool's worker stays on the job that the pool gave it
        me().learn(news._replace(job=None) if me().job.pool_can_grow else news)


def _on_queues(queue: Any) -> None:
    if _can_be_changed(queue.Queue):
        around(queue.Queue, "put", _putting)
        around(queue.Queue, "get", after=_got)


def _on_asyncio(asyncio: Any) -> None:
    around(asyncio.Queue, "put_nowait", _putting)
    around(asyncio.Queue, "get_nowait", after=_got)
    for cls in (asyncio.Lock, asyncio.Semaphore):
        _on_a_lock_of_asyncio(cls)


def _on_a_lock_of_asyncio(cls: Any) -> None:
    original = cls.acquire
    permits: weakref.WeakKeyDictionary[Any, Permit | None] = weakref.WeakKeyDictionary()

    def acquired(lock: Any) -> None:
        if lock not in permits:  # a semaphore that has room left lets another in too
            permits[lock] = Permit(id(lock), is_a_guard=True) if lock.locked() else None
        if permit := permits[lock]:
            order.take(permit)

    async def acquire(self: Any) -> Any:
        result = await original(self)
        safely(acquired, self)
        return result

    def releasing(lock: Any) -> None:
        order.give_up(id(lock))

    replace(cls, "acquire", acquire)
    around(cls, "release", releasing)


def _can_be_changed(cls: type) -> bool:
    """gevent puts native classes in the place of some. They are for greenlets, which need no ordering."""
    return cls.__flags__ & (_IS_A_PYTHON_CLASS | _IS_IMMUTABLE) == _IS_A_PYTHON_CLASS
