"""Tells what a value is from its type alone, so that none of a subject's code runs."""

import sys
from collections.abc import Callable
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any, TypeVar

from tokstress.wrappers._copies import ATOMS as ATOMS
from tokstress.wrappers._kinds import is_compiled as is_compiled
from tokstress.wrappers._kinds import is_uncompiled as is_uncompiled
from tokstress.wrappers._locked import link_of

T = TypeVar("T")
WARNINGS_GIVEN = "deprecation_warnings"
"""Where a tokenizer of transformers notes the warnings that it has given. That decides no answer."""
_OTHER_TOKENIZERS = {
    ("tokenizers", "Tokenizer"),
    ("tokenizers", "CompiledTokenizer"),
    ("tiktoken", "Encoding"),
    ("sentencepiece", "SentencePieceProcessor"),
}


def _per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return lru_cache(maxsize=4096)(function)


def unwrapped(value: Any) -> Any:
    """The object that one of our proxies stands for. Any other value stands for itself."""
    link = link_of(value)
    return value if link is None else link.target


@_per_class
def slots_of(cls: type) -> tuple[str, ...]:
    """The names of the fields that `__slots__` made, private ones as they are mangled."""
    slotted = (base for base in reversed(cls.__mro__) if "__slots__" in vars(base))
    members = (each for base in slotted for each in vars(base).values())
    return tuple(each.__name__ for each in members if type(each) is MemberDescriptorType)


def is_array(value: Any, *libraries: str) -> bool:
    classes = {"numpy": "ndarray", "torch": "Tensor"}
    return any(
        issubclass(type(value), getattr(sys.modules.get(name), classes[name], ()))
        for name in libraries or classes
    )


@_per_class
def is_tokenizer_class(cls: type) -> bool:
    return any(base.__name__ == "PreTrainedTokenizerBase" for base in cls.__mro__)


def is_any_tokenizer(value: Any) -> bool:
    """Whether it is a tokenizer of transformers, tokenizers, tiktoken or sentencepiece."""
    cls: type = type(unwrapped(value))
    homes = {(str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__}
    return is_tokenizer_class(cls) or bool(homes & _OTHER_TOKENIZERS)
