"""This module chooses the JSON field or the table's column that holds the texts, by its name alone."""

from collections.abc import Sequence

TEXT_NAMES = (
    "text",
    "prompt",
    "messages",
    "message",
    "conversation",
    "conversations",
    "content",
    "instruction",
    "input",
    "question",
    "query",
    "sentence",
    "document",
    "body",
)
"""The names that datasets usually give their texts. Where a file has several, the earliest here wins."""

_ENDINGS = tuple(f"_{name}" for name in TEXT_NAMES)
_MOST_LISTED = 12


def choose(names: Sequence[str], wanted: str | None = None) -> int | None:
    """Return the position of the name that the user gave, or else of a usual name. Case is ignored."""
    if wanted in names:
        return names.index(wanted)
    lowered = [name.lower() for name in names]
    for name in TEXT_NAMES if wanted is None else [wanted.lower()]:
        if name in lowered:
            return lowered.index(name)
    compounds = [position for position, name in enumerate(lowered) if name.endswith(_ENDINGS)]
    if wanted is None and len(compounds) == 1:  # such as `user_prompt`
        return compounds[0]
    return None


def listed(names: Sequence[str]) -> str:
    """Return the names as a short list for a message."""
    shown = ", ".join(repr(name[:30]) for name in names[:_MOST_LISTED])
    return f"{shown}, ..." if len(names) > _MOST_LISTED else shown
