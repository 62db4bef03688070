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
