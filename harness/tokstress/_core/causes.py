"""Describes why a fault happens, as data.

A finding's id is made from the codes and names of its causes, so their wording is free to change.
"""

import hashlib
from dataclasses import dataclass, field

AND = " + "
"""The separator between the causes of one finding, when they are printed."""


@dataclass(frozen=True)
class Cause:
    """One reason for a fault. Findings with the same causes are one fault."""

    code: str
    """The code of the `CauseType`. Waivers depend on codes, so a code never changes."""
    name: str = ""
    """The subject's own name for the attribute, method or option at fault."""
    words: str = field(default="", compare=False)


@dataclass(frozen=True)
class CauseType:
    """A type of cause. Calling it makes a `Cause`, and fills in any `{name}` in the wording."""

    code: str
    wording: str

    def __call__(self, name: str = "", *, shown_as: str = "") -> Cause:
        return Cause(self.code, name, self.wording.format(name=shown_as or name or "state"))


STATE = CauseType("state", "{name}")
"""The cause for state that is at fault, because calls share it or a copy loses it."""


@dataclass(frozen=True)
class Signature:
    """The facts that a finding's id is made from, besides its kind.

    They include no seed, input, line number or path, so one fault keeps its id from run to run.
    """

    causes: tuple[Cause, ...] = ()
    functions: tuple[str, ...] = ()
    """The subject's functions that wrote the state, or that hung."""
    error: str = ""
    """The exception and where it was raised, as `Type@module.function`, if that is part of the id."""

    def id(self, kind: str) -> str:
        places = [self.error] if self.error else self.functions
        return digest(kind, [_key(each) for each in self.causes], list(places))


def _key(cause: Cause) -> str:
    if cause.code == STATE.code:
        return cause.name
    return f"{cause.code}:{cause.name}" if cause.name else cause.code


def digest(kind: str, keys: list[str], functions: list[str]) -> str:
    """Hash the parts of a signature into a finding's id of eight hex digits."""
    hashed = repr((kind, sorted(set(keys)), sorted(set(functions))))
    return hashlib.sha256(hashed.encode(errors="replace")).hexdigest()[:8]
