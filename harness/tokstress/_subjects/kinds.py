"""Finds the `SubjectKind` that claims a subject, among those of plugins and our own."""

from functools import cache
from typing import Any

from tokstress._core import kinds, plugins
from tokstress._subjects.kind import BuiltInKind, SubjectKind

UNCLAIMED = "tokenizer"
"""The name of the kind that a subject is tried as if no kind claims it."""


@cache
def built_in() -> dict[str, BuiltInKind]:
    return {each.name: each for listed in kinds.declared("calls", "SUBJECT_KINDS") for each in listed}


@cache
def added() -> dict[str, SubjectKind]:
    """Return the kinds that plugins have added."""
    return plugins.by_name("tokstress.subjects", SubjectKind, built_in())


def named(name: str) -> SubjectKind:
    return built_in().get(name) or added()[name]


def of(subject: Any) -> SubjectKind:
    every_kind = (*added().values(), *built_in().values())
    return next((each for each in every_kind if each.claims(subject)), named(UNCLAIMED))
