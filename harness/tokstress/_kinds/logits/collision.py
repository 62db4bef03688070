"""`Collision`: a cache must not answer one call with the result of another."""

import builtins
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, Literal

from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names, contrast, spell
from tokstress._kinds.logits import processors
from tokstress._kinds.logits.loops import DECODE
from tokstress._plans import findings, serial
from tokstress._plans.api.both_orders import depends_on_order
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._subjects.invoke import ask
from tokstress._tracing.frames import subject_file

_HASHED_REQUESTS = 4
_KEYED_BY_A_HASH = CauseType("keyed-by-hash", "state keyed by a hash alone")
_BY_VALUE = "key the cache by the value itself, such as the tuple of ids or the grammar's state, and bound it"


@dataclass(frozen=True)
class Collision(Plan):
    """Makes the calls in both orders. Decoding loops are also run with all the subject's hashes colliding.

    Only loops get the second check, because small tuples of ids really collide under `hash`, and texts do
    not.
    """

    requests: tuple[Call, ...]
    type: Literal["collision"] = "collision"

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(self.requests[0]):
            return
        are_loops = self.requests[0].method == DECODE
        if are_loops:
            _by_hash(attempt, self.requests[:_HASHED_REQUESTS])
        if not attempt.findings and (finding := depends_on_order(attempt, self.requests)):
            cure = Cure(f"one request's state or mask reaches the next;\n{_BY_VALUE}")
            attempt.add(replace(finding, remedy=cure) if are_loops else finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        return names.some(self.requests)


@dataclass(frozen=True)
class Hashed:
    outcomes: tuple[Outcome, ...]
    places: tuple[Place, ...]
    """The lines at which the subject's own code called `hash`."""


def _by_hash(attempt: Attempt, calls: tuple[Call, ...]) -> None:
    """Add a finding if the subject keys its state by a hash.

    A hash that is used as a key changes the results only when two hashes collide. A hash that is used as a
    seed changes them whenever its value changes, and is no fault.
    """
    colliding = attempt.lab.run(with_other_hashes, calls, True)
    attempt.count(colliding.outcomes)
    usual = serial.outcomes_in_order(attempt.lab, calls) if colliding.places else []
    wrong = next((n for n, outcome in enumerate(usual) if outcome != colliding.outcomes[n]), None)
    if wrong is None or attempt.lab.run(with_other_hashes, calls, False).outcomes != (*usual,):
        return
    attempt.references.require_repeatable(calls[wrong])
    expected, actual = usual[wrong], colliding.outcomes[wrong]
    finding = findings.make(
        "wrong-result",
        [_KEYED_BY_A_HASH()],
        [place.function for place in colliding.places],
        summary=f"When its hashes collide, {spell(calls[wrong])} "
        + contrast(expected, actual, "otherwise it")[0],
        where=tuple(map(str, colliding.places)),
        expected=findings.stored(expected),
        actual=findings.stored(actual),
        remedy=Cure(_BY_VALUE),
        plan=Collision(calls[: wrong + 1]),
    )
    attempt.add(finding)


def with_other_hashes(build: Build, calls: Sequence[Call], collide: bool) -> Hashed:
    """Make the calls with `hash` replaced in the subject's code: by a constant, or else by other values.

    Both keep the contract of `hash`. Dictionaries and `__hash__` methods still use the real function.
    """
    subject, real = build(), builtins.hash
    places: dict[Place, None] = {}

    def other(value: Any) -> int:
        frame: FrameType = sys._getframe(1)
        file, name = subject_file(frame.f_code.co_filename), frame.f_code.co_name
        if (
            not file
            or name == "__hash__"
            or not isinstance(value, tuple | str | bytes | frozenset)
            or not value
        ):
            return real(value)
        places[Place(file, frame.f_lineno, name)] = None
        return 1 if collide else real((real(value), 1))

    processors.spares.clear()  # the spare processor was built with the real hashes
    builtins.hash = other
    outcomes = ask(calls, subject)
    builtins.hash = real
    return Hashed(outcomes, tuple(places))
