"""Puts a line of code, and the options of a call, into words for a report of `watch`."""

import os
from collections.abc import Sequence
from typing import Any

from tokstress._tracing.frames import shorten
from tokstress._watch.session import Note


def place(line: Sequence[Any]) -> str:
    """Spell a line as `file:number`. A file of any environment's packages is named from its package on."""
    _, is_installed, inside = line[0].rpartition(f"-packages{os.sep}")
    return f"{inside if is_installed else shorten(line[0], [os.getcwd()])}:{line[1]}"


def line_of(noted: Note) -> Sequence[Any]:
    """The line of a call or a tokenizer: the user's, or failing that the installed application's."""
    is_installed = f"-packages{os.sep}" in noted["line"][0]
    line: Sequence[Any] = (is_installed and noted.get("application")) or noted["line"]
    return line


def options(wants: Sequence[Any]) -> str:
    """Spell the noted options of a call as the keyword arguments that the user would have written."""
    truncation, padding, splits = wants
    given: dict[str, Any] = {}
    if isinstance(truncation, list):
        given |= {
            "truncation": truncation[0] == "longest_first" or truncation[0],
            "max_length": truncation[1],
            "stride": truncation[2],
        }
        given["truncation_side"] = truncation[3] == "left" and "left"
    if isinstance(padding, list):
        given |= {"padding": "max_length" if padding[0] else True, "pad_to_multiple_of": padding[1]}
        given |= {
            "max_length": padding[0] or given.get("max_length"),
            "padding_side": padding[2] == "left" and "left",
        }
    given["split_special_tokens"] = splits
    words = [f"{name}={value!r}" for name, value in given.items() if value]
    for name, value in (("truncation", truncation), ("padding", padding)):
        if type(value) is int:
            words.append(f"the {name} that was set on the backend")
    return ", ".join(words)
