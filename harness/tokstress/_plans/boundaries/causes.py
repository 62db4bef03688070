"""This module explains why a copy did not arrive, or arrived different: the attribute, reason and cure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokstress._core.calls import Outcome
from tokstress._core.causes import STATE, Cause, CauseType
from tokstress._core.cures import Cure, Guard
from tokstress._core.history import Write
from tokstress._core.report import Finding
from tokstress._core.subject import Profile
from tokstress._core.wording import contrast, first_sentence
from tokstress._plans import cures, findings
from tokstress._plans.told import Told
from tokstress._transports import registry
from tokstress._transports.arrival import Arrival, Culprit

_REMAKE = "leave it out in __getstate__, and make it anew in __setstate__"
_OBSTACLES = {
    "local": ("{name}, which is defined inside a function", "define it at the top level of a module"),
    "lambda": ("a lambda", "use a function at the top level of a module, or a functools.partial of one"),
    "lru_cache": (
        "an lru_cache around {name}, which pickles only by a name that another process can import",
        "define it at the top level of an importable module; or keep the cache in an attribute,\n" + _REMAKE,
    ),
    "misnamed": (
        "{name}, which cannot be imported under that name",
        "let that name refer to it, or give the class a __reduce__ that builds it again",
    ),
    "resource": ("a {name}, which belongs to one process", _REMAKE),
    "inherited": (
        "a {name}, which only a process's own children may inherit",
        f"pass it as a Process argument; or {_REMAKE}",
    ),
    "component": (
        "a {name} written in Python, which tokenizers cannot serialise",
        "use a built-in one; or take it off in __getstate__, and attach it again in __setstate__",
    ),
    "native": (
        "a {name}, which does not support pickling",
        f"{_REMAKE};\nkeep what brings it back to the same state, such as the tokens that it has accepted",
    ),
    "other": ("a {name}", f"mend its __getstate__ or __reduce__; or {_REMAKE}"),
}
"""For each kind of obstacle to pickling, this has a description and a cure."""
_NOT_IMPORTABLE = (
    "install that module wherever workers run, or load it there before the object arrives;\n"
    "with cloudpickle, cloudpickle.register_pickle_by_value(module) sends the code along"
)
_HARMS_THE_ORIGINAL = CauseType("pickling-harms-original", "pickling harms the original")
_LEFT_BEHIND = CauseType("lost-in-pickling", "state that pickling leaves behind")
_SHARED_WITH_A_COPY = CauseType("shared-with-copy", "{name} that a shallow copy shares")
_EDIT_A_COPY = Cure("let __getstate__ edit a copy, and leave the object and all that it holds as they were")
_COMPONENTS = (".normalizer", ".pre_tokenizer", ".post_processor", ".decoder", ".get_added_tokens_decoder()")
_SHOWN_CHANGES = 3


@dataclass(frozen=True)
class Root:
    """A root is the name for the subject that starts an attribute path, as in `tokenizer.cache`."""

    in_ids: str
    """The name that goes into a finding's id."""
    shown: str
    """The name that the user sees."""

    @classmethod
    def of(cls, profile: Profile) -> "Root":
        return cls(profile.root, profile.name or profile.root)

    def cause(self, path: str) -> Cause:
        return STATE(self.in_ids + path, shown_as=self.shown + path)

    def __str__(self) -> str:
        return self.shown


def troubles(arrival: Arrival, root: Root, sent: Mapping[str, str], plan: Told | None) -> Iterator[Finding]:
    """Yield a finding for each reason why the copy could not be dumped, loaded or called."""
    for culprit in arrival.culprits:
        yield _undumpable(arrival.transport, root, culprit, plan)
    if arrival.unloadable:
        yield _unloadable(arrival, arrival.unloadable, root, sent, plan)
    if arrival.breakdown:
        found = findings.of_breakdown(arrival.breakdown, plan)
        forked = registry.variant(arrival.transport) == "fork" and arrival.breakdown.kind == "hang"
        cure = "make its locks, threads and pools anew in __setstate__, and fill a pool however busy it was"
        yield replace(
            found,
            summary=f"Sent by {arrival.transport}, it {arrival.breakdown.what}",
            remedy=cures.AFTER_A_FORK if forked else Cure(cure, can_opt_out=True),
        )


def _undumpable(transport: str, root: Root, culprit: Culprit, plan: Told | None) -> Finding:
    what, cure = (each.format(name=culprit.name) for each in _OBSTACLES[culprit.obstacle])
    summary = f"{transport} cannot copy {root}{culprit.path}: it is {what}.\n{first_sentence(culprit.error)}"
    if registry.channel(transport) == "queue":
        summary += ".\nput() succeeds, only a background thread logs this, and the consumer waits for ever"
    where = findings.lines(culprit.place)
    fields = {"summary": summary, "where": where, "remedy": Cure(cure, can_opt_out=True), "plan": plan}
    return findings.make("unpicklable", [root.cause(culprit.path)], [], **fields)


def _unloadable(
    arrival: Arrival, error: Outcome, root: Root, sent: Mapping[str, str], plan: Told | None
) -> Finding:
    path, name = _path_to_suspect(sent, arrival.suspect)
    if error.text.startswith(("ModuleNotFoundError", "ImportError")) or "<module" in error.text:
        why, cure = f"the far side cannot import {name}", _NOT_IMPORTABLE
    elif error.text.startswith("RecursionError"):
        why = "__getattr__ looks for an attribute that is not there yet, and so calls itself"
        cure = "let __getattr__ raise AttributeError for names that start with an underscore"
    else:
        why, cure = "loading it raises", "let __setstate__ or __reduce__ rely on nothing but what was dumped"
    return findings.make(
        "unpicklable",
        [root.cause(path)],
        summary=f"{arrival.transport} dumps {root}{path}, but {why}.\n{first_sentence(error.text)}",
        where=findings.lines(error.place),
        remedy=Cure(cure, can_opt_out=True),
        plan=plan,
    )


def _path_to_suspect(sent: Mapping[str, str], suspect: str) -> tuple[str, str]:
    """Return the path and full name of the first object sent that has the suspect class or module."""
    if not suspect:
        return "", suspect
    for path, words in sent.items():
        name = words.strip("<>")
        if f"{name}.".startswith(f"{suspect}.") or suspect.startswith(f"{name}."):
            suffix = ".__class__" if words.startswith("<") else ""
            return path + suffix, name
    return "", suspect


def of_difference(
    who: str,
    outcomes: tuple[Outcome, Outcome],
    root: Root,
    changes: Sequence[Write],
    plan: Told | None,
    *,
    is_original: bool = False,
) -> Finding:
    """Make the finding for a call that gave a wrong outcome after a round trip.

    `outcomes` has the expected outcome and then the actual outcome. The first of the `changes` is blamed.
    With `is_original`, it was the original that went wrong, and not the copy.
    """
    expected, actual = outcomes
    shown = tuple(
        replace(e, state=root.shown + e.state, by="the round trip") for e in changes[:_SHOWN_CHANGES]
    )
    cause = root.cause(changes[0].state) if changes else _LEFT_BEHIND()
    if is_original:
        cause, cure = _HARMS_THE_ORIGINAL(), _EDIT_A_COPY
    elif not shown:
        cure = Cure(
            "its answers depend on something outside it, such as a global or a hash; carry that along"
        )
    elif not changes[0].state:
        cure = Cure("let __reduce__ name a function that builds the object again, and returns it")
    elif changes[0].state.endswith("encode_special_tokens"):
        cure = Cure("a backend's own pickle leaves this flag out; set it again after loading, or:", Guard())
    else:
        cure = Cure(f"carry {cause.words} in __getstate__ or __reduce__")
    fields: dict[str, Any] = {"expected": findings.stored(expected), "actual": findings.stored(actual)}
    return findings.make(
        "wrong-result",
        [cause],
        summary=f"{who} {contrast(expected, actual, 'before, it' if is_original else 'the original')[0]}",
        where=findings.lines(actual.place),
        changes=shown,
        remedy=cure,
        plan=plan,
        **fields,
    )


def edits_of_a_tokenizer(moved: Sequence[Write]) -> list[Write]:
    """Return the changes to a tokenizer's components, which alter its ids even if no probe shows that.

    Other changes are left out, because dumping a subject may rightly empty a cache.
    """
    return [
        each
        for each in moved
        if each.state.endswith(_COMPONENTS) and "<missing>" not in (each.before, each.after)
    ]


def of_an_edit(transport: str, root: Root, edits: Sequence[Write], plan: Told) -> Finding:
    """Make the finding for a transport that changed how the original subject tokenizes."""
    return findings.make(
        "wrong-result",
        [_HARMS_THE_ORIGINAL()],
        summary=f"Sending it by {transport} changes how the original tokenizes",
        changes=tuple(
            replace(each, state=root.shown + each.state, by="the round trip")
            for each in edits[:_SHOWN_CHANGES]
        ),
        remedy=_EDIT_A_COPY,
        plan=plan,
    )


def of_sharing(finding: Finding, root: Root, moved: Sequence[Write]) -> Finding:
    """Reword a finding to say that the original went wrong because a shallow copy shares its state."""
    shown = tuple(
        replace(each, state=root.shown + each.state, by="the copy") for each in moved[:_SHOWN_CHANGES]
    )
    attribute = re.sub(r"(\.\w+).*", r"\1", shown[0].state) if shown else ""
    advice = f"define __copy__, and give the copy {'a ' + attribute if shown else 'state'} of its own"
    finding = findings.with_cause(finding, _SHARED_WITH_A_COPY(attribute))
    return replace(finding, changes=shown, remedy=Cure(advice, can_opt_out=True))
