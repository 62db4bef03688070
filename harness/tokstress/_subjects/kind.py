"""The interface that each kind of subject implements, and the sample arguments that it is given."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from tokstress._core import values
from tokstress._core.calls import Call
from tokstress._core.subject import Profile, Recipe

_MOST_SINGLE_MARKERS = 5


@dataclass(frozen=True)
class Samples:
    """Sample arguments that suit one subject."""

    text: str
    other_text: str
    special_text: str
    ids: list[int]
    tokens: list[str]
    torch_loaded: bool = False
    strings: tuple[str, ...] = ()
    """The string constants found in the subject's own code."""
    markers: tuple[str, ...] = ()
    """The `strings` that look like markup, such as "</think>"."""
    image_token: str | None = None
    """For a processor that takes images: the text that stands for an image in a prompt. It may be empty."""
    image: Any = field(default_factory=lambda: values.image(96, 96, 0))
    holds_compiled: bool = False
    """Whether the subject is, or holds, a tokenizer of tokenizers 1.0."""

    @property
    def mixed_text(self) -> str:
        """A text of mixed scripts, digits and spacing, which different tokenizers split differently."""
        return f"Pump12 in zone3b:\tcaf\u00e9  \u6771\u4eac, 2024-05 \U0001f600\n{self.text[:24]}"

    @property
    def marked_texts(self) -> list[str]:
        """A text that contains all the markers, and a text for each of the first few markers."""
        spelt = [" rain ".join(self.markers), *self.markers[:_MOST_SINGLE_MARKERS]] if self.markers else []
        return [f"{self.text[:24]}{each}{self.other_text[:24]}" for each in dict.fromkeys(spelt)]

    @property
    def texts(self) -> list[str]:
        return [self.text, "One more word."]

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": "user", "content": self.text}]

    def swapped(self) -> "Samples":
        """Return samples with different values of the same types."""
        return replace(
            self,
            text=self.other_text,
            other_text=self.text,
            ids=self.ids[:1:-1],
            tokens=self.tokens[::-1],
            image=values.image(60, 120, 1),
        )


class SubjectKind(Protocol):
    """Recognises a family of objects that are called alike, and supplies calls to check them with."""

    name: str
    cure: str = ""
    """The code that makes such a subject safe to share, if `make_thread_safe` does not."""

    @abstractmethod
    def claims(self, subject: Any) -> bool:
        """Return whether the subject is of this kind. This runs in a child, and must not call the subject."""

    @abstractmethod
    def calls(self, samples: Samples) -> Iterable[Call]:
        """Return calls that change nothing, with each method's simplest call first.

        The very first call must take `samples.text`.
        """


class BuiltInKind(SubjectKind):
    """A kind that ships with tokstress. It can also affect how its subjects are built and described."""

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
        """Do any setup that each fork would otherwise repeat. This is called for subjects of every kind."""

    def describe(self, profile: Profile) -> Profile:
        """Return the profile of a subject of this kind, given the general one."""
        return profile
