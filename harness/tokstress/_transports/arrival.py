"""These records describe what happened when a subject was sent to another process. They hold no verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tokstress._core.calls import Outcome, Place
from tokstress._core.history import Breakdown

Obstacle = Literal[
    "local", "lambda", "lru_cache", "misnamed", "resource", "inherited", "component", "native", "other"
]
"""The kinds of reason for which an object cannot be pickled."""


IMPORTS = 60.0
"""The seconds of CPU that a new interpreter may spend on imports before it can load a subject."""


@dataclass(frozen=True)
class Timeouts:
    """The limits at which we give up on the process that receives a subject."""

    idle: float
    """The seconds for which both the sender and the receiver may be idle."""
    busy: float
    """The seconds of CPU that the sender and the receiver may use."""


@dataclass(frozen=True)
class Culprit:
    """A part of a subject that cannot be pickled."""

    path: str
    """The attribute path from the subject, such as `.tokenizer.__class__`.

    It is empty for the subject itself.
    """
    obstacle: Obstacle
    name: str
    """The name of the part's type, or the part's own name if it is a class or a function."""
    error: str
    place: Place | None = None


@dataclass(frozen=True)
class Arrival:
    """The record of one attempt to send a subject over a transport and to call the copy that arrived."""

    transport: str
    outcomes: tuple[Outcome, ...] = ()
    """The outcomes of the calls that were made on the copy."""
    state: Mapping[str, str] = field(default_factory=dict)
    """The copy's state before it was called, as a short description for each attribute path."""
    culprits: tuple[Culprit, ...] = ()
    """The parts of the subject that could not be pickled."""
    unloadable: Outcome | None = None
    """The error that unpickling raised, if it failed."""
    suspect: str = ""
    """The name of the module, class or function on which unpickling failed, if that is known."""
    breakdown: Breakdown | None = None
    size: int | None = None
    dump_seconds: float | None = None
    load_seconds: float | None = None


@dataclass(frozen=True)
class Packet:
    """A pickled subject on its way to another process. If pickling failed, `payload` is None."""

    arrival: Arrival
    payload: bytes | None = field(default=None, repr=False)


class Pickling(Protocol):
    """The part of a `Transport` that says how it pickles."""

    name: str

    def pickler(self) -> tuple[Any, int | None]: ...
