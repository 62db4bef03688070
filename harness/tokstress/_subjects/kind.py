"""The seam for a kind of subject."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from tokstress._core import values
from tokstress._core.calls import Call
from tokstress._core.subject import Profile, Recipe

_MARKED = 5


@dataclass(frozen=True)
class Samples:
    """Arguments that suit one subject."""

    text: str
    other_text: str
    special_text: str
    ids: list[int]
    tokens: list[str]
    torch_loaded: bool = False
    strings: tuple[str, ...] = ()
    """Those of the subject's own code."""
    markers: tuple[str, ...] = ()
    """Those of them that are no plain words, such as "</think>"."""
    image_token: str | None = None
    """For a processor that takes images: what stands for one in a text, which may be nothing."""
    image: Any = field(default_factory=lambda: values.image(96, 96, 0))
    holds_compiled: bool = False
    """The subject is, or holds, a tokenizer of tokenizers 1.0."""

    @property
    def mixed_text(self) -> str:
        """One on which tokenizers disagree."""
        return f"Pump12 in zone3b:\tcaf\u00e9  \u6771\u4eac, 2024-05 \U0001f600\n{self.text[:24]}"

    @property
    def marked_texts(self) -> list[str]:
        """One with all the markers, and one with each of the first few."""
        spelt = [" rain ".join(self.markers), *self.markers[:_MARKED]] if self.markers else []
        return [f"{self.text[:24]}{each}{self.other_text[:24]}" for each in dict.fromkeys(spelt)]

    @property
    def texts(self) -> list[str]:
        return [self.text, "One more word."]

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": "user", "content": self.text}]

    def swapped(self) -> "Samples":
        """Different arguments of the same kinds."""
        return replace(
            self,
            text=self.other_text,
            other_text=self.text,
            ids=self.ids[:1:-1],
            tokens=self.tokens[::-1],
            image=values.image(60, 120, 1),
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


class BuiltInKind(SubjectKind):
    """One of our own kinds, which also has a say in how its subjects are built and described."""

    def calls_for(self, profile: Profile, samples: Samples) -> Iterable[Call]:
        """Return the usual calls of one subject, for a kind whose calls depend on the subject's class."""
        return self.calls(samples)

    def without_calling(self, factory: Any, recipe: Recipe) -> Any:
        """Return the subject if the factory is not to be called, and otherwise None."""
        return None

    def once_built(self, factory: Any, built: Any, recipe: Recipe) -> Any:
        """Return the subject, given what the factory returned."""
        return built

    def prepare_to_fork(self, subject: Any, recipe: Recipe) -> None:
        """Do once what every fork of the subject would otherwise do. This is called for any subject."""

    def describe(self, profile: Profile) -> Profile:
        """Return the profile of a subject of this kind, given the general one."""
        return profile
