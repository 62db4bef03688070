"""Finds the objects that a subject hands to each request, such as a detokenizer, and how to use them."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.jobs import Build
from tokstress._kinds.objects.calls import USE, handed_out
from tokstress._kinds.objects.objects import is_streamer
from tokstress._kinds.tokenizers.catalog import is_named_like_a_change
from tokstress._plans.findings import Fault
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._signatures import signature_of
from tokstress._subjects.kind import Samples
from tokstress._tracing import sandbox
from tokstress._tracing.anatomy import is_tokenizer_class
from tokstress._tracing.frames import is_wrapper_code

_Step = list[Any]
_HANDS_OUT = re.compile(r"detok|stream|decoder|session|increment|cursor")
"""Matches the names of methods that may hand out such an object. Properties are read whatever their name."""
_TAKES_IDS = re.compile(r"tok|(^|_)t?ids?$|^[ti]$")
_ENDS = ("finalize", "finalise", "finish", "flush", "end")


def uses(references: References, samples: Samples) -> list[tuple[Call, Call]]:
    """Return pairs of `USE` calls that differ only in their ids.

    Only objects that turn ids into text are kept. Others, such as a counter, may be shared on purpose.
    """
    with suppress(BrokeDown, Fault):
        pairs = references.lab.run(_candidate_pairs, samples.ids, samples.swapped().ids)
        return [pair for pair in pairs if _decodes(references, *pair)]
    return []


def _decodes(references: References, *calls: Call) -> bool:
    """Return whether both calls succeed and give different texts, apart from the numbers in them."""
    outcomes = list(map(references.outcome, calls))
    words = [set(re.findall(r'"(?:[^"\\]|\\.)*"', re.sub(r"\b[\d.]+\b", "", each.text))) for each in outcomes]
    return not any(each.raised for each in outcomes) and words[0] != words[1]


def _candidate_pairs(build: Build, *both_ids: list[int]) -> list[tuple[Call, Call]]:
    subject, pairs = build(), list[Any]()
    for source in _sources(subject):
        with suppress(Exception), sandbox.context_for(Call(USE, (source, []))):
            used = handed_out(subject, source)
            if not is_tokenizer_class(used.__class__) and (used is not subject or not source):
                calls = ([Call(USE, (source, steps)) for steps in _scripts(used, ids)] for ids in both_ids)
                pairs += zip(*calls, strict=True)
    return pairs


def _members(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield the public methods and properties written outside transformers. A property comes with None."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name, None)
        function = inspect.unwrap(getattr(member, "fget", None) or getattr(member, "func", member))
        if name[0] != "_" and inspect.isfunction(function) and is_wrapper_code(function.__code__):
            yield name, None if isinstance(member, property | cached_property) else function


def _required(method: Any) -> list[inspect.Parameter]:
    parameters = list(signature_of(method).parameters.values())[1:]
    return [e for e in parameters if e.default is e.empty and e.kind not in (e.VAR_POSITIONAL, e.VAR_KEYWORD)]


def _sources(subject: Any) -> Iterator[_Step]:
    """Yield the steps on the subject that may return a per-request object. [] is the subject itself."""
    if is_streamer(subject):
        yield []
    members = dict(_members(subject.__class__))
    for name, method in members.items():
        if method is None:
            yield [name]
        elif _HANDS_OUT.search(name) and not _required(method):
            yield [name, []]
    if "detokenizer" not in dir(subject):  # `__getattr__` may still provide one
        yield ["detokenizer"]


def _scripts(used: Any, ids: list[int]) -> Iterator[list[_Step]]:
    """Yield sequences of steps that feed these ids to the object and read its text."""
    if is_streamer(used):  # call it as `generate` does: with the prompt, and then with each token
        puts = [["put", [each]] for each in ([ids[:2]], *([token] for token in ids[2:]))]
        reading: list[_Step] = [["__iter__", []]] if hasattr(used, "__iter__") else []
        yield [*puts, ["end", []], *reading]
        return
    members = dict(_members(used.__class__))
    plain = [name for name, method in members.items() if method and not _required(method)]
    reads: list[_Step] = [[name] for name, method in members.items() if method is None]
    slots = (name for base in used.__class__.__mro__ for name in getattr(base, "__slots__", ()))
    fields = dict.fromkeys([*getattr(used, "__dict__", ()), *slots])
    reads += [[name] for name in fields if name[0] != "_" and type(getattr(used, name, None)) is str]
    reads += [
        [name, []]
        for name in plain
        if re.search(r"text|str|segment|delta|result", name) and not is_named_like_a_change(name)
    ]
    for name, method in members.items():
        required = _required(method) if method else []
        if len(required) != 1 or not (_TAKES_IDS.search(required[0].name) or "token" in name):
            continue
        for given in ([[each] for each in ids], ids):
            yield [
                *([each, []] for each in plain if each == "reset"),
                *(step for each in given for step in ([name, [each]], *reads)),
                *([each, []] for each in plain if each in _ENDS),
                *reads,
            ]
