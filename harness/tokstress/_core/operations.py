"""An operation is a call that is more than one method of the subject, such as a whole decoding loop.

A kind of subject defines its own operations. The rest of the harness asks an operation how to make, print,
vary and shrink its calls, and so need not know which operations exist.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

from tokstress._core import kinds
from tokstress._core.calls import Call, Place
from tokstress._core.cures import Cure
from tokstress._core.history import Write
from tokstress._core.subject import Method


class Speller(Protocol):
    """Writes calls and values for a finding, giving long values a short name."""

    subject: str

    def value(self, value: Any) -> str: ...

    def arguments(self, call: Call) -> list[str]: ...


class SourceWriter(Protocol):
    """Writes calls as Python source, for a script that shows a fault without tokstress."""

    subject: str

    def attribute(self, on: str, path: str) -> str: ...

    def arguments(self, args: Sequence[Any], options: Mapping[str, Any]) -> list[str]: ...

    def call(self, on: str, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> str: ...


class Operation:
    """Says how the calls with one `Call.method` are treated. The defaults suit an ordinary method."""

    method = ""
    """The `Call.method` of this operation's calls. A value that ends in a colon is matched as a prefix."""
    is_a_loop = False
    """Whether one call takes many steps that run the same lines. Such a call may never reach a tokenizer."""
    needs_listing = True
    """Whether a subject supports the operation only if `offered_by` lists it."""
    why_not_offered = ""
    may_be_kept_per_thread = False
    """Whether a subject may keep this operation's state per thread, as suits a threaded server."""

    def offered_by(self, subject: Any) -> Mapping[str, Method]:
        """Return the entries to add to the subject's profile. This must not call the subject."""
        return {}

    def perform(self, subject: Any, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        raise NotImplementedError(method)

    def is_coroutine(self, method: str) -> bool:
        return False

    def spell(self, call: Call, speller: Speller) -> str:
        """Return the call as one line of a finding."""
        raise NotImplementedError(call.method)

    def spell_flood(self, times: int) -> str:
        """Return the line for making the call this many times, each time on new input."""
        return f"{self.method}(each of {times:,} new inputs)"

    def source(self, call: Call, writer: SourceWriter) -> Sequence[str]:
        """Return the body of a function that makes the call. It is empty if no script can make it."""
        return ()

    def contrast(self, expected: Any, actual: Any, norm: str) -> tuple[str, Any, Any] | None:
        """Say how two of this operation's results differ. Return None for results of another shape."""
        return None

    def size(self, result: Any) -> str:
        """Say how large one of this operation's results is. Return "" for a result of another shape."""
        return ""

    def on_new_input(self, call: Call, number: int) -> Call:
        """Return the call with an input that differs for each number, so that no cache can answer it."""
        if not call.args or not isinstance(call.args[0], str):
            return call
        return replace(call, args=(f"{call.args[0]} {number}", *call.args[1:]))

    def simpler(self, call: Call) -> Iterator[Call]:
        """Yield the calls to try in place of this one while a failure is shrunk."""
        if len(call.options) > 1:
            yield replace(call, options={})
        for name in call.options:
            yield replace(call, options={key: value for key, value in call.options.items() if key != name})

    def line_to_blame(self, lines: Sequence[Place]) -> Place | None:
        """Choose, among the lines that the call ran, the one for a finding to point at."""
        return None

    def edits_of_its_input(self, subject: Any, call: Call) -> Sequence[Write]:
        """Make the call, and return the subject's edits of any input that the operation itself supplies."""
        return ()

    def cure_for_a_race(self, call: Call, state: str) -> Cure | None:
        """Return the cure for two such calls that share this state, if the general one does not suit."""
        return None

    def guessed_name(self, call: Call) -> str:
        """Return the name of the member that the call uses on a guess, or "". Guesses run in the sandbox."""
        return ""

    def public_method(self, call: Call) -> str:
        """Return the name of the subject's method that this call counts as a check of."""
        return call.method


_ORDINARY = Operation()


def every() -> Iterator[Operation]:
    """Yield the operations of every kind of subject."""
    for operations in kinds.declared("calls", "OPERATIONS"):
        yield from operations


@cache
def find(method: str) -> Operation | None:
    """Return the operation that a kind of subject defines for this `Call.method`, if one does."""
    family, colon, _ = method.partition(":")
    if not colon:
        return None
    return next((each for each in every() if each.method in (method, family + colon)), None)


def of(call: Call) -> Operation:
    """Return the call's operation, or the default operation if it calls an ordinary method."""
    return find(call.method) or _ORDINARY
