"""This module keeps one request's failing processor from harming the other requests in an engine's batch.

An error that escapes a processor ends the whole server in vLLM and SGLang, and every running request in
TensorRT-LLM. So the error is caught and logged, and the request is given a filler token until the engine ends
it. The filler is never a stop token, which would make the text so far look like a whole answer.
"""

import logging
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch

from tokstress.offload._runner import Factory, Runner

_log = logging.getLogger("tokstress")
_ended: deque[tuple[int, int, int]] = deque(maxlen=4096)
"""The requests that have recently failed.

Each is recorded as a hash of its parameters and prompt, its output's length, and a hash of that output. vLLM
brings a preempted request back as a new one, which must not then go on as if it had never failed.
"""


class Ending(NamedTuple):
    """The means that an engine offers for ending one request."""

    fillers: Sequence[int | None]
    """The tokens that add no text, such as padding, in order of preference."""
    stop_ids: Collection[int] = ()
    end: Callable[[str], None] | None = None
    """A function that asks the engine to end the request with a message, if the engine allows that."""


class _Failure(NamedTuple):
    """An error that a request's processors raised, and the output that the request had at the time."""

    output: list[int]
    error: BaseException


class Isolated:
    """A wrapper that runs one request's processors and catches their errors.

    Each beam has its own processors.
    """

    def __init__(self, factory: Factory, params: dict[str, Any], ending: Ending) -> None:
        self._factory, self._params, self._ending = factory, params, ending
        self._runners: dict[int, Runner] = {}
        self._failures: list[_Failure] = []
        """The failures that are not yet final.

        One that follows a draft token is final once that is accepted.
        """
        self._has_begun = self._has_ended = False
        self._try([], lambda: self._runner(0))

    @property
    def is_needed(self) -> bool:
        return bool(self._failures or self._runners[0].processors)

    def fail(self, error: Exception) -> None:
        self._failures.append(_Failure([], error))

    def __call__(self, prompt: Sequence[int], output: list[int], row: Any, drafts: int, beam: int) -> None:
        """Process one row of logits in place, or force the filler token if the request has failed.

        The engine may still reject the last `drafts` tokens of `output`.
        """
        if not self._has_begun and output and self._failed_before(prompt, output):
            self._has_ended = True
        self._has_begun = True
        if not self._has_ended:
            failure = self._failure_on(output, len(output) - drafts) if self._failures else None
            failure = failure or self._try(output, lambda: self._runner(beam)(prompt, output, row))
            if failure is None:
                return
            if len(failure.output) <= len(output) - drafts:
                self._end(prompt, failure)
        token = self._filler(row)
        row.fill_(-torch.inf)
        row[token] = 0.0

    def _runner(self, beam: int) -> Runner:
        if beam not in self._runners:
            self._runners[beam] = Runner(self._factory, self._params)
        return self._runners[beam]

    def _try(self, output: list[int], work: Callable[[], object]) -> _Failure | None:
        try:
            work()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in a Rust extension is not an `Exception`.
            self._runners.clear()  # The processors' state may be half changed.
            failure = _Failure(list(output), error)
            self._failures.append(failure)
            return failure
        return None

    def _failure_on(self, output: list[int], accepted: int) -> _Failure | None:
        """Return the failure on the way to `output`, if any. Failures after rejected drafts are dropped."""
        self._failures = [
            each for each in self._failures if each.output[:accepted] == output[:accepted][: len(each.output)]
        ]
        return next((each for each in self._failures if output[: len(each.output)] == each.output), None)

    def _end(self, prompt: Sequence[int], failure: _Failure) -> None:
        error = failure.error
        self._failures = []
        self._has_ended = True
        _ended.append((self._identity(prompt), len(failure.output), hash(tuple(failure.output))))
        message = f"The logits processor of this request failed with {type(error).__name__}: {error}"
        _log.error("%s", message, exc_info=error)
        if self._ending.end:
            self._ending.end(message)

    def _identity(self, prompt: Sequence[int]) -> int:
        return hash((repr(self._params), *prompt))

    def _failed_before(self, prompt: Sequence[int], output: list[int]) -> bool:
        mine = self._identity(prompt)
        return any(
            identity == mine and length < len(output) and digest == hash(tuple(output[:length]))
            for identity, length, digest in list(_ended)
        )

    def _filler(self, row: Any) -> int:
        """Choose the token that a failed request is forced to take, preferring one that is not masked."""
        width = len(row)
        fillers, stop_ids, _ = self._ending
        usable = row > -torch.inf
        stops = [each for each in stop_ids if 0 <= each < width]
        usable[stops] = False
        if not usable.any():
            usable[:] = True
            usable[stops] = False
        unseen = (each for each in fillers if isinstance(each, int) and 0 <= each < width and usable[each])
        # The last ids of a model are often padding, which has no text either.
        return next(unseen, width - 1 - int(usable.flip(0).byte().argmax()))


def isolated(factory: Factory, params: dict[str, Any] | None, ending: Ending) -> Isolated | None:
    """Return the request's `Isolated` processors, or None if it needs none.

    The factory is not called for a request that has no parameters.
    """
    request = Isolated(factory, params, ending) if params else None
    return request if request and request.is_needed else None
