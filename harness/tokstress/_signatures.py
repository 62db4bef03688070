"""These functions read the signatures of users' callables.

They import nothing of ours, so any layer may use them.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return `inspect.signature(function)`, without failing on an annotation that cannot be evaluated.

    From Python 3.14, `inspect` evaluates annotations, which fails on a name imported under `TYPE_CHECKING`.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        try:
            return inspect.signature(function, annotation_format=Format.FORWARDREF)
        # An annotation can raise anything. Text is only the fallback, because it hides what an alias stands
        # for.
        except Exception:
            return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def positional(subject: Any) -> list[inspect.Parameter] | None:
    """Return the positional parameters of a call to `subject`, or None if it cannot be a logits processor."""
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
