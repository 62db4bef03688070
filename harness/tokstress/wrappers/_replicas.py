"""A replica is a clone of a tokenizer's backend, on which one call at a time encodes."""

from dataclasses import dataclass
from typing import Any

from tokstress.wrappers._backends import AddedTokens


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A blueprint has what is needed to clone one version of the backend."""

    version: int
    added: AddedTokens
    normalizer: bytes | None
    is_exact: bool


@dataclass(frozen=True)
class Replica:
    blueprint: Blueprint
    backend: Any
    view: Any
    """This tokenizer shares the real one's `__dict__`, but encodes on the replica's backend."""
