"""Which of a record's fields, or of a table's columns, holds the texts."""

import re
from collections.abc import Sequence

OPTION = "--corpus-field"
_LIKELY = (
    *("text", "prompt", "message", "conversation", "content", "instruction", "input", "question"),
    *("query", "sentence", "document", "body"),
)


def choose(names: Sequence[str], wanted: str | None) -> int | None:
    """The position of the name that the user gave, or else of the likeliest. None if nothing is clear."""
    if wanted in names:
        return names.index(wanted)
    words = [_words(name) for name in names]
    if wanted is not None:
        return words.index(_words(wanted)) if _words(wanted) in words else None
    for likely in _LIKELY:
        for position, each in enumerate(words):
            if each in ([likely], [f"{likely}s"]):
                return position
    # Such as `user_prompt` or `Review Text`, but not `prompt_id`.
    alike = [position for position, each in enumerate(words) if len(each) == 2 and each[-1] in _LIKELY]
    return alike[0] if len(alike) == 1 else None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:100]).lower())


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:12]) + ", ..." * (len(names) > 12)
