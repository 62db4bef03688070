"""Makes one call on a subject, whatever shape the subject has."""

import asyncio
import faulthandler
import inspect
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import Any, NoReturn

from tokstress._core import operations, values
from tokstress._core.calls import CALL, EDIT, FLOOD, IGNORED, READ, WRITE, Call, Outcome
from tokstress._signatures import signature_of
from tokstress._subjects import requests
from tokstress._subjects.classes import is_library_model
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import files, heartbeat, journal, sandbox

OUT_OF_MEMORY = 251
"""The exit status of a child whose subject raised MemoryError."""

FLOOD_SECONDS = 0.6
"""The CPU seconds after which a flood of new texts stops. A slow subject gets fewer texts."""

LONGEST_STREAM = 10_000
"""The most items that are read from a stream, since a stream may never end."""

LOOP_THREAD = "tokstress event loop"

new_event_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop
_loop: asyncio.AbstractEventLoop | None = None  # guarded by _loop_lock
_loop_lock = threading.Lock()


class Streamed(list[Any]):
    """The items of a stream that was read to its end."""


def held_tokenizer(subject: Any) -> Any:
    """Return the tokenizer of a processor, or None if the subject is not a processor.

    A processor has a public `tokenizer` attribute, and no `encode` method of its own.
    """
    if hasattr(subject, "encode") or is_library_model(subject):
        return None
    held = getattr(subject, "tokenizer", None)
    return held if hasattr(held, "encode") and _takes_text_by_name(subject) else None


def tokenizer_of(subject: Any) -> Any:
    """Return the tokenizer that a processor holds. For any other subject, return the subject itself."""
    held = held_tokenizer(subject)
    return subject if held is None else held


def _takes_text_by_name(subject: Any) -> bool:
    if hasattr(subject, "get_attributes") or hasattr(subject, "attributes"):  # transformers' processors
        return True
    return callable(subject) and "text" in signature_of(subject).parameters


def backend_of(subject: Any) -> Any:
    """Return the subject's native `tokenizers.Tokenizer`, or None if it exposes none."""
    from tokenizers import Tokenizer

    tokenizer = tokenizer_of(subject)
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    return backend if issubclass(type(backend), Tokenizer) else None


def resolve(subject: Any, method: str) -> Any:
    """Return the callable for a method's name. A processor falls back on its tokenizer's methods."""
    if method == CALL:
        return subject
    try:
        return attrgetter(method)(subject)
    except AttributeError:
        held = held_tokenizer(subject)
        if held is None or (not hasattr(subject, "get_attributes") and not hasattr(subject, "attributes")):
            raise
        return getattr(held, method)


def is_coroutine(subject: Any, method: str) -> bool:
    if operation := operations.find(method):
        return operation.is_coroutine(method)
    function = type(subject).__call__ if method == CALL else getattr(subject, method, None)
    return inspect.iscoroutinefunction(function)


def perform(subject: Any, call: Call, arguments: Any = None) -> Any:
    """Make the call, and return its result or a `Raised`.

    To look at the arguments afterwards, make them with `arguments_of(call)` and pass them in.
    """
    try:
        result = opened(subject, call, arguments)
        return Streamed(islice(result, LONGEST_STREAM)) if isinstance(result, Iterator) else result
    except BaseException as error:
        return failure(error)
    finally:
        files.record_new_files()
        heartbeat.beat()


def opened(subject: Any, call: Call, arguments: Any = None) -> Any:
    """Make the call and await its result. A stream, sync or async, is returned as an unread iterator."""
    set_up(subject)
    result = start(subject, call, arguments)
    result = _await_on_loop(result) if inspect.isawaitable(result) else result
    if isinstance(result, AsyncIterator):
        return _as_sync_iterator(result)
    return _SandboxedStream(call, result) if isinstance(result, Iterator) else result


class _SandboxedStream(Iterator[Any]):
    """Reads a stream under the same sandbox rules as the call that returned it."""

    def __init__(self, call: Call, source: Iterator[Any]) -> None:
        self._call, self.source = call, source

    def __next__(self) -> Any:
        with sandbox.context_for(self._call):
            return next(self.source)

    def close(self) -> None:
        with sandbox.context_for(self._call):
            if hasattr(self.source, "close"):
                self.source.close()


def set_up(subject: Any) -> None:
    """Run the `setup` of the user's requests, once for each subject. Do not call this on the event loop."""
    requests.set_up(subject, _await_if_needed)


def _await_if_needed(result: Any) -> None:
    if inspect.isawaitable(result) and isinstance(result := _await_on_loop(result), Raised):
        raise result.error


def _await_on_loop(pending: Awaitable[Any]) -> Any:
    return asyncio.run_coroutine_threadsafe(_settle(pending), event_loop()).result()


def _as_sync_iterator(stream: AsyncIterator[Any]) -> Iterator[Any]:
    while not isinstance(item := _await_on_loop(anext(stream)), Raised):
        yield item
    if not isinstance(item.error, StopAsyncIteration):
        raise item.error


async def perform_on_loop(subject: Any, call: Call) -> Any:
    """Make a call from the event loop, and return its result or a `Raised`. Cancellation propagates."""
    try:
        result = start(subject, call)
        result = await result if inspect.isawaitable(result) else result
        if isinstance(result, AsyncIterator):
            return [each async for each in result]
        return Streamed(islice(result, LONGEST_STREAM)) if isinstance(result, Iterator) else result
    except asyncio.CancelledError:
        raise
    except BaseException as error:
        return failure(error)
    finally:
        files.record_new_files()
        heartbeat.beat()


async def _settle(pending: Awaitable[Any]) -> Any:
    try:
        return await pending
    except BaseException as error:
        return failure(error)


def start(subject: Any, call: Call, arguments: Any = None) -> Any:
    """Make the call and return its raw result, which may be an awaitable or an unread stream."""
    files.is_watching = True
    with sandbox.context_for(call):
        arguments = arguments or arguments_of(call)  # loading a record may run its code
        journal.note_call(call.method)
        if call.leased:
            from tokstress.wrappers import lease

            with lease(tokenizer_of(subject)) as own:
                return _set_and_call(own, call, *arguments)
        return _set_and_call(subject, call, *arguments)


@lru_cache(maxsize=1024)
def _frozen_arguments(call: Call) -> bytes:
    return pickle.dumps((call.args, dict(call.options)))


def arguments_of(call: Call) -> Any:
    """Return a fresh copy of the call's arguments, since methods such as `pad` edit what they are given."""
    args, options = pickle.loads(_frozen_arguments(call))
    if values.MARK not in call.key:
        return args, options
    return tuple(map(values.unpacked, args)), {name: values.unpacked(each) for name, each in options.items()}


def _set_and_call(subject: Any, call: Call, args: Any, options: Any) -> Any:
    for name, value in call.settings.items():
        setattr(tokenizer_of(subject), name, value)
    if operation := operations.find(call.method):
        return operation.perform(subject, call.method, args, options)
    if general := _GENERAL_OPERATIONS.get(call.method):
        return general(subject, *args, **options)
    if call.method == CALL and args and held_tokenizer(subject) is not None:
        # A processor's first argument is an image or a sound.
        return subject(**dict(zip(("text", "text_pair"), args, strict=False)), **options)
    function = resolve(subject, call.method)
    if args and type(args[0]) is dict:
        args = (_as_declared(function, args[0]), *args[1:])
    return function(*args, **options)


def _as_declared(function: Any, fields: dict[str, Any]) -> Any:
    """Convert a dict to the pydantic model that the function's first parameter is annotated with, if any."""
    with suppress(TypeError, ValueError, StopIteration):
        wanted = next(iter(signature_of(function).parameters.values())).annotation
        if isinstance(wanted, str):
            wanted = getattr(inspect.unwrap(function), "__globals__", {}).get(wanted.partition("[")[0])
        generic = getattr(wanted, "__pydantic_generic_metadata__", None)
        return (generic["origin"] or wanted)(**fields) if generic else fields
    return fields


def _flood(subject: Any, method: str, times: int, /, **options: Any) -> Raised | None:
    first = Call(method, (), options) if options else Call(method, ("new",))
    operation = operations.of(first)
    cpu_end, end = time.process_time() + FLOOD_SECONDS, time.monotonic() + 3 * FLOOD_SECONDS
    for number in range(times):
        result = perform(subject, operation.on_new_input(first, number))
        if isinstance(result, Raised) and not operation.is_a_loop:  # a grammar may rightly end a loop
            return result
        if time.process_time() > cpu_end or time.monotonic() > end:
            break
    return None


def _ignoring_the_result(subject: Any, method: str, /, **options: Any) -> Raised | None:
    result = perform(subject, Call(method, (), options))
    return result if isinstance(result, Raised) else None


def _read(subject: Any, name: str) -> Any:
    value = getattr(subject, name)
    if callable(value):
        return "<callable>"
    # A native object, such as the backend, holds nothing that could be compared.
    return f"<{type(value).__name__}>" if type(value).__module__.startswith("tokenizers") else value


def _write(subject: Any, name: str, value: Any) -> None:
    # Raise if the attribute is missing: a wrapper that lacks it has not promised to honour it.
    getattr(subject, name)
    setattr(subject, name, value)


def _edit(subject: Any, path: str, *args: Any) -> None:
    attrgetter(path)(subject)(*args)


_GENERAL_OPERATIONS: dict[str, Callable[..., Any]] = {
    FLOOD: _flood,
    IGNORED: _ignoring_the_result,
    READ: _read,
    WRITE: _write,
    EDIT: _edit,
    "__len__": len,
}


def failure(error: BaseException) -> Raised:
    """Wrap an exception as a `Raised`. SystemExit and MemoryError end the process, as they would a server."""
    if isinstance(error, SystemExit):
        _die(error, error.code if isinstance(error.code, int) else 1)
    if isinstance(error, MemoryError):
        _die(error, OUT_OF_MEMORY)
    return Raised(error)


stacks_descriptor = 2
"""The file descriptor to which `faulthandler` writes in this process."""


def _die(error: BaseException, status: int) -> NoReturn:
    # The frames that matter have already unwound, so write them down in faulthandler's format.
    faulthandler.disable()
    frames = reversed(traceback.extract_tb(error.__traceback__))
    lines = [f'  File "{frame.filename}", line {frame.lineno} in {frame.name}\n' for frame in frames]
    os.write(stacks_descriptor, "".join(["Current thread\n", *lines]).encode(errors="replace"))
    print(repr(error), file=sys.stderr, flush=True)
    os._exit(status)


def event_loop() -> asyncio.AbstractEventLoop:
    """Return this process's only event loop, since a subject's asyncio locks belong to a single loop."""
    global _loop
    with _loop_lock:
        if _loop is None:
            _loop = new_event_loop()
            run = sandbox.as_the_subject(_loop.run_forever)
            threading.Thread(target=run, name=LOOP_THREAD, daemon=True).start()
        return _loop


def _forget_the_loop() -> None:
    global _loop, _loop_lock, new_event_loop
    _loop, _loop_lock, new_event_loop = None, threading.Lock(), asyncio.new_event_loop


os.register_at_fork(after_in_child=_forget_the_loop)  # the loop's thread does not survive a fork


def ask(calls: Sequence[Call], subject: Any) -> tuple[Outcome, ...]:
    """Make the calls on the subject in order, and return their outcomes."""
    return tuple(outcome_of(perform(subject, call)) for call in calls)
