"""The seam for a kind of subject."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from tokstress._core.calls import Call


@dataclass(frozen=True)
class Samples:
    """Arguments that suit one subject."""

    text: str
    other_text: str
    special_text: str
    ids: list[int]
    tokens: list[str]
    torch_loaded: bool = False

    @property
    def texts(self) -> list[str]:
        return [self.text, "One more word."]

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": "user", "content": self.text}]

    def swapped(self) -> "Samples":
        """Different arguments of the same kinds."""
        return replace(
            self, text=self.other_text, other_text=self.text, ids=self.ids[:1:-1], tokens=self.tokens[::-1]
        )


class SubjectKind(Protocol):
    """Objects that are called in one way."""

    name: str
    cure: str = ""
    """The code that makes one safe to share, if `make_thread_safe` does not."""

    @abstractmethod
    def claims(self, subject: Any) -> bool:
        """Whether it is of this kind. This runs in a child, and must not call the subject."""

    @abstractmethod
    def calls(self, samples: Samples) -> Iterable[Call]:
        """Calls that change nothing, each method's plainest first. The very first takes `samples.text`."""
