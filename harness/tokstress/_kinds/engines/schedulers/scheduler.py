"""The base class and helpers that the engines' schedulers share."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tokstress._kinds.engines.history import Client, Happening, Setup
from tokstress._signatures import signature_of


@dataclass(eq=False)
class Live:
    """The state of a request that is being served."""

    id: int
    client: Client
    outputs: list[list[int]]
    """The tokens of each beam.

    Processors may keep these lists, so they are appended to and never replaced.
    """
    drafts: list[int] = field(default_factory=list)
    unread: int = 0
    """How many prompt tokens do not fit into this step.

    If there are any, the request's row is thrown away.
    """
    unstored: int = 0
    """How many of the last tokens an overlap scheduler has sampled but not yet stored."""
    remark: str = ""

    def params(self) -> dict[str, Any] | None:
        return json.loads(self.client.params) if self.client.params else None

    def sequences(self) -> list[list[int]]:
        """Return the output tokens behind each of the request's rows: one row for each beam and draft."""
        return [each + self.drafts[:n] for each in self.outputs for n in range(len(self.drafts) + 1)]


class Refused(Exception):
    """The engine rejects this request with an error, so the request never reaches a batch."""


class Scheduler(ABC):
    """Calls a processor in the way that one serving engine does."""

    name: ClassVar[str]
    read_against: ClassVar[str]
    """The release and the source files of the engine that this scheduler imitates."""
    shape: ClassVar[str]
    """The methods that a processor's class must have, in words for an error message."""
    events: ClassVar[tuple[Happening, ...]]
    """The events that this engine supports, besides arriving and finishing."""
    keeps_masks: ClassVar[bool] = False
    """Whether the engine requires a masked token to stay masked."""
    fields: ClassVar[frozenset[str]] = frozenset()
    """The names of the engine's own sampling parameters.

    A request's key of the same name sets that parameter.
    """
    keeps_the_best = False
    """Whether the processor has promised not to change which token has the highest score."""
    processor: Any

    def __init__(self, target: Any, setup: Setup) -> None:
        self.target, self.setup = target, setup

    @staticmethod
    @abstractmethod
    def fits(target: type) -> bool: ...

    @staticmethod
    def objection_to(value: Any) -> str:
        """If the engine's server would reject this parameter value, say what it accepts.

        Otherwise return "".
        """
        return ""

    def objects(self, clients: Sequence[Client]) -> list[Any]:
        """Return the processor objects that will serve these requests."""
        return [self.processor]

    def add(self, live: Live) -> None:  # noqa: B027
        """Take in a request that has arrived, or that is back after a preemption."""

    def remove(self, live: Live) -> None:  # noqa: B027
        """Drop a request that has ended or is preempted."""

    def schedule(self, wanted: list[Live], *, notify: bool) -> list[Live]:
        """Return the next step's batch, in the order of its rows."""
        return wanted

    @abstractmethod
    def apply(self, batch: list[Live], logits: Any) -> Any:
        """Run the processor on the batch's logits, and return the logits to sample from."""


def parameters(function: Any) -> list[str]:
    """Return the names of an unbound method's positional parameters, without `self`."""
    if not inspect.isfunction(function):
        return []
    every = list(signature_of(function).parameters.values())[1:]
    return [each.name for each in every if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def checked(result: Any, given: Any) -> Any:
    """Return the processor's result, or raise if its shape is not that of the logits it was given."""
    if getattr(result, "shape", None) != given.shape:
        got = list(result.shape) if hasattr(result, "shape") else f"a {type(result).__name__}"
        raise TypeError(f"it was given logits of {list(given.shape)}, and returned {got}")
    return result
