"""What the engines' schedulers have in common."""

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
    """A request under way."""

    id: int
    client: Client
    outputs: list[list[int]]
    """Of each beam. Tokens are appended to these very lists."""
    drafts: list[int] = field(default_factory=list)
    unread: int = 0
    """Tokens of its prompt that do not fit into this step. If there are any, its row is thrown away."""
    unstored: int = 0
    """Its last tokens that an overlap scheduler has sampled, and not yet stored."""
    remark: str = ""

    def params(self) -> dict[str, Any] | None:
        return json.loads(self.client.params) if self.client.params else None

    def sequences(self) -> list[list[int]]:
        """The output behind each of its rows."""
        return [each + self.drafts[:n] for each in self.outputs for n in range(len(self.drafts) + 1)]


class Refused(Exception):
    """The engine answers this request with an error, and it never reaches a batch."""


class Scheduler(ABC):
    name: ClassVar[str]
    read_against: ClassVar[str]
    shape: ClassVar[str]
    """What a class must have."""
    events: ClassVar[tuple[Happening, ...]]
    """Those that it knows besides arriving and finishing."""
    keeps_masks: ClassVar[bool] = False
    """A token that is masked must stay so."""
    fields: ClassVar[frozenset[str]] = frozenset()
    """Those of the engine's own sampling parameters. A key of a request that names one sets it."""
    keeps_the_best = False
    """The processor has promised not to change which token leads."""
    processor: Any

    def __init__(self, target: Any, setup: Setup) -> None:
        self.target, self.setup = target, setup

    @staticmethod
    @abstractmethod
    def fits(target: type) -> bool: ...

    @staticmethod
    def objection_to(value: Any) -> str:
        """What the engine's server takes as the value of a request's own parameter, if not this."""
        return ""

    def objects(self, clients: Sequence[Client]) -> list[Any]:
        """The processors that will serve these."""
        return [self.processor]

    def add(self, live: Live) -> None:  # noqa: B027
        """It arrives, or is back after a preemption."""

    def remove(self, live: Live) -> None:  # noqa: B027
        """It has ended, or is preempted."""

    def schedule(self, wanted: list[Live], *, notify: bool) -> list[Live]:
        """The next step's batch, in the order of its rows."""
        return wanted

    @abstractmethod
    def apply(self, batch: list[Live], logits: Any) -> Any:
        """What is sampled from."""


def parameters(function: Any) -> list[str]:
    """The positional ones of a function that was found on a class, without `self`."""
    if not inspect.isfunction(function):
        return []
    every = list(signature_of(function).parameters.values())[1:]
    return [each.name for each in every if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def checked(result: Any, given: Any) -> Any:
    if getattr(result, "shape", None) != given.shape:
        got = list(result.shape) if hasattr(result, "shape") else f"a {type(result).__name__}"
        raise TypeError(f"it was given logits of {list(given.shape)}, and returned {got}")
    return result
