"""Which of a record's fields, or of a table's columns, holds the texts."""

import re
from collections.abc import Sequence

OPTION = "--corpus-field"
LIKELY = (
    *("text", "prompt", "message", "conversation", "content", "instruction", "input", "question"),
    *("query", "sentence", "document", "body"),
)
_QUALIFIERS = (*LIKELY, "user", "system", "review", "full", "raw", "source")
MOST = 16_384
"""Names that are looked through: as many as a spreadsheet has columns."""


def choose(names: Sequence[str], wanted: str | None) -> int | None:
    """The position of the name that the user gave, or else of the likeliest. None if nothing is clear."""
    if wanted in names:
        return names.index(wanted)
    words = [_words(name) for name in names[:MOST]]
    if wanted is not None:
        return words.index(_words(wanted)) if _words(wanted) in words else None
    for likely in LIKELY:
        for position, each in enumerate(words):
            if each in ([likely], [f"{likely}s"]):
                return position
    # Such as `user_prompt` or `Review Text`, but not `prompt_id`.
    alike = [position for position, each in enumerate(words) if len(each) == 2 and each[-1] in LIKELY]
    return alike[0] if len(alike) == 1 else None


def is_name(cell: str) -> bool:
    """Unlike "Quick question" or "Questions?", it names a column of texts and is hardly a text itself."""
    is_worded = " " not in cell or (_words(cell) or [""])[0] in _QUALIFIERS
    return choose([cell], None) is not None and is_worded and cell[-1] not in ".?!"


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:100]).lower())


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:12]) + ", ..." * (len(names) > 12)
