"""Finds the tokenizer that a subject wraps, to compare the two."""

from typing import Any

from tokstress._subjects.invoke import tokenizer_of
from tokstress._tracing.state import Watch, is_tokenizer_class

targets: list[Any] = []
"""What strategies were given in this process."""


def wrapped_by(subject: Any) -> Any:
    """None if it wraps nothing that can be found."""
    for target in targets[-1:]:
        inner = tokenizer_of(target)
        if inner is not subject:  # as it is if the strategy only swapped the class
            return inner
    watch = Watch(subject)
    others = [each for each in watch.tokenizers if each is not subject]
    if is_tokenizer_class(type(subject)):  # it may hold copies of itself, or a helper of another kind
        return next((each for each in others if isinstance(subject, type(each))), None)
    return next(iter(others + [each for each in watch.backends if each is not subject]), None)
