"""What came of sending a subject to another process. It holds no judgement."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tokstress._core.calls import Outcome, Place
from tokstress._core.history import Breakdown

Obstacle = Literal[
    "local", "lambda", "lru_cache", "misnamed", "resource", "inherited", "component", "native", "other"
]


IMPORTS = 60.0
"""Seconds of CPU that a new interpreter may need before it can load anything."""


@dataclass(frozen=True)
class Timeouts:
    """When to give up on a far side."""

    idle: float
    """Seconds in which neither side wants a core."""
    busy: float
    """Seconds of CPU."""


@dataclass(frozen=True)
class Culprit:
    """An object that cannot be dumped."""

    path: str
    """From the subject, such as `.tokenizer.__class__`; empty for the subject itself."""
    obstacle: Obstacle
    name: str
    """Of its type, or its own if it is a class or a function."""
    error: str
    place: Place | None = None


@dataclass(frozen=True)
class Arrival:
    transport: str
    outcomes: tuple[Outcome, ...] = ()
    """The copy's answers."""
    state: Mapping[str, str] = field(default_factory=dict)
    """What the copy held before it answered, by attribute path."""
    culprits: tuple[Culprit, ...] = ()
    unloadable: Outcome | None = None
    """What loading raised."""
    suspect: str = ""
    """The module, or the class or function in it, that loading stumbled over."""
    breakdown: Breakdown | None = None
    size: int | None = None
    dump_seconds: float | None = None
    load_seconds: float | None = None


@dataclass(frozen=True)
class Packet:
    """A dumped subject, or with no `payload` a failure to dump it."""

    arrival: Arrival
    payload: bytes | None = field(default=None, repr=False)
