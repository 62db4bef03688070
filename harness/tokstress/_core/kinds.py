"""Registers the kinds of subject. Each has a folder in `tokstress._kinds`, and other code finds it here.

A folder has two modules that the rest of the harness loads by name:

- `calls` runs in the subject's process. It lists the kind's `OPERATIONS` and `SUBJECT_KINDS`.
- `checks` runs in the parent process. Its `CHECKS` has the kind's plans, and makes its `Offer`.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import Any, Literal

FOLDERS = (
    "requests",
    "engines",
    "tokenizers",
    "objects",
    "logits",
)
"""The folder of each kind. Where two kinds fit a subject equally well, the earlier is tried first."""


def module_names(module: Literal["calls", "checks"]) -> list[str]:
    return [f"tokstress._kinds.{folder}.{module}" for folder in FOLDERS]


def declared(module: Literal["calls", "checks"], name: str) -> Iterator[Any]:
    """Yield the value of `name` in each kind's module, importing each module only when it is reached."""
    for each in module_names(module):
        yield getattr(import_module(each), name)
