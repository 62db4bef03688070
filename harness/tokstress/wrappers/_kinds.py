"""Tells a library's tokenizer from a user's object, and finds the tokenizers that an object holds."""

import gc
import sys
import weakref
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._copies import ATOMS
from tokstress.wrappers._guard import backend_of

_LIBRARIES = {
    "transformers",
    "tokenizers",
    "sentence_transformers",
    "tiktoken",
    "sentencepiece",
    "mistral_common",
}
_GENERIC_BASES = {"builtins", "abc", "typing", "collections", "torch", "huggingface_hub"}
_NOT_METHODS = {"__init__", "__dict__", "__weakref__", "__annotate__", "__annotate_func__"}
_NOT_FOLLOWED = {"logging", "asyncio", "_asyncio", "tokstress"}
"""We do not look inside objects of these packages. They are ours, or refer to most of the process."""


def package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def is_of_transformers_family(value: Any) -> bool:
    """Whether it is a tokenizer of transformers, or an instance of a subclass of one."""
    return any(each.__name__ == "PreTrainedTokenizerBase" for each in type(value).__mro__)


def is_compiled(value: Any) -> bool:
    """Whether it is a `CompiledTokenizer` of tokenizers 1.0. That is immutable, so threads may share it."""
    return type(value) is getattr(sys.modules.get("tokenizers"), "CompiledTokenizer", None)


def is_uncompiled(value: Any) -> bool:
    """Whether it is a `Tokenizer` of tokenizers 1.0, which can be edited and compiled but cannot encode."""
    cls = getattr(sys.modules.get("tokenizers"), "Tokenizer", None)
    return type(value) is cls and hasattr(cls, "compile")


def has_only_compiled_tokenizers() -> bool:
    """Whether tokenizers is 1.0 or later here, and transformers is missing or refuses to load beside it."""
    try:
        import tokenizers
    except ImportError:
        return False
    if not hasattr(tokenizers, "CompiledTokenizer"):
        return False
    try:
        import transformers  # noqa: F401
    except ImportError:
        return True
    return False


def is_library_class(cls: type) -> bool:
    """Whether the class is a known library's, or extends one without adding methods."""
    return any(package_of(each) in _LIBRARIES for each in cls.__mro__) and not has_users_methods(cls)


def has_users_methods(cls: type) -> bool:
    """Whether the user has added or overridden a method. A constructor or a class attribute is none."""
    own = (each for each in cls.__mro__ if package_of(each) not in _LIBRARIES | _GENERIC_BASES)
    return any(
        hasattr(member, "__get__") and name not in _NOT_METHODS
        for each in own
        for name, member in vars(each).items()
    )


def is_patched(tokenizer: Any) -> bool:
    """Whether a function among its attributes leads back to it, as `tok.encode = traced(tok.encode)` does."""
    functions = [each for each in vars(tokenizer).copy().values() if callable(each)]
    backend = backend_of(tokenizer)
    return any(each is tokenizer or each is backend for each in tokenizer_parts(functions))


def tokenizer_parts(roots: Iterable[Any]) -> Iterator[Any]:
    """Yield every tokenizer, backend and component that the roots lead to, without running their code."""
    seen: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if is_of_transformers_family(value):
            yield value
            if has_users_methods(value.__class__):
                pending += (each for name, each in vars(value).copy().items() if name != "_tokenizer")
        elif _backends.is_backend(value) or _backends.is_component(value):
            yield value
        else:
            if _is_another_tokenizer(type(value)):
                yield value
            pending += (each for each in _held_by(value) if type(each) not in ATOMS)


def _is_another_tokenizer(cls: type) -> bool:
    """Whether it is a tokenizer that needs no cure. An object that holds only these is still accepted."""
    homes = ("tiktoken", "sentencepiece", "tokenizers", "tokstress")
    return any(package_of(each) in homes for each in cls.__mro__) and hasattr(cls, "encode")


def _held_by(value: Any) -> list[Any]:
    cls = type(value)
    if cls is FunctionType:  # not its globals, which are no part of any one object
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__]
    if issubclass(cls, type):
        members = (each for base in value.__mro__ for each in list(vars(base).values()))
        return [each for each in members if is_of_transformers_family(each) or _backends.is_backend(each)]
    if issubclass(cls, weakref.ref):
        return [weakref.ref.__call__(value)]
    if issubclass(cls, ModuleType | CodeType | FrameType | TracebackType) or package_of(cls) in _NOT_FOLLOWED:
        return []
    return gc.get_referents(value)
