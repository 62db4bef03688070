"""Registers the kinds of subject. Each has a folder in `tokstress._kinds`, and other code finds it here.

A folder has two modules that the rest of the harness loads by name:

- `calls` runs beside the subject. It lists the kind's `OPERATIONS` and `SUBJECT_KINDS`.
- `checks` runs in the process that judges. Its `CHECKS` has the kind's plans, and makes its `Offer`.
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
"""Where two kinds fit a subject equally well, the earlier one is tried first."""


def module_names(module: Literal["calls", "checks"]) -> list[str]:
    return [f"tokstress._kinds.{folder}.{module}" for folder in FOLDERS]


def declared(module: Literal["calls", "checks"], name: str) -> Iterator[Any]:
    """Yield the value that each kind's module gives this name. A module is imported when its turn comes."""
    for each in module_names(module):
        yield getattr(import_module(each), name)
