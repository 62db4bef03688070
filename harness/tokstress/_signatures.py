"""Reads the signatures of other people's callables. It imports nothing of ours, so any layer may use it."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """As `inspect.signature`, but an annotation that cannot be evaluated is no error.

    From Python 3.14 `inspect` evaluates them, which fails on a name imported under `TYPE_CHECKING`.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        try:
            return inspect.signature(function, annotation_format=Format.FORWARDREF)
        except Exception:  # an annotation may be any expression; text hides what an alias stands for
            return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def positional(subject: Any) -> list[inspect.Parameter] | None:
    """The parameters of its call; None if it cannot be a logits processor."""
    if isinstance(subject, list | tuple) and subject and not callable(subject):
        return positional(subject[0])
    if not callable(subject) or isinstance(subject, type) or hasattr(subject, "encode"):
        return None
    is_module = isinstance(subject, getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", ()))
    try:
        parameters = signature_of(subject.forward if is_module else subject).parameters.values()
    except (TypeError, ValueError):  # written in C
        return []
    return [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
