"""Finds methods that look like getters but take a flag, since setting the flag may change the subject."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tokstress._core.calls import IGNORED, Call
from tokstress._core.jobs import Build
from tokstress._kinds.tokenizers import catalog
from tokstress._plans import serial
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._subjects.invoke import perform


def flipped(references: References, calls: Sequence[Call]) -> Iterator[tuple[Call, ...]]:
    """Yield a call of each getter with each flag flipped, followed by calls that it must not affect.

    A getter is a method that needs no argument, returns something, and by default affects none of the
    `calls`.
    """
    for name, method in references.profile.methods.items():
        if not method.flags or not method.listed or method.is_constructor:
            continue
        if catalog.is_named_like_a_change(name) or references.refusal(Call(name)):
            continue
        with suppress(BrokeDown):
            getter = Call(name)
            first, *later, last = serial.outcomes_in_order(references.lab, (getter, *calls, getter))
            value = None if first.raised else first.value
            if value is None or serial.outcomes_in_order(references.lab, calls) != later:
                continue
            if references.lab.run(_returns_itself, getter):
                continue
            for flag, default in method.flags:
                if references.left_alone(Call(name, (), {flag: not default}), tried=True):
                    continue
                # A getter may count calls, so its own result is checked only if it was stable.
                probes = (*calls, getter) if first == last else tuple(calls)
                yield Call(IGNORED, (name,), {flag: not default}), *probes


def _returns_itself(build: Build, getter: Call) -> bool:
    """Return whether the method returns the subject, as a chainable setter does."""
    return perform(subject := build(), getter) is subject
