"""How a report of `watch` names a line, a tokenizer and a call's options."""

import os
from collections.abc import Sequence
from typing import Any

from tokstress._tracing.frames import shorten
from tokstress._watch.session import Note


def place(line: Sequence[Any]) -> str:
    """The program's packages may be in an environment that is not ours."""
    _, is_installed, inside = line[0].rpartition(f"-packages{os.sep}")
    return f"{inside if is_installed else shorten(line[0], [os.getcwd()])}:{line[1]}"


def line_of(noted: Note) -> Sequence[Any]:
    """The line of a call or a tokenizer: the user's, or failing that the installed application's."""
    is_installed = f"-packages{os.sep}" in noted["line"][0]
    line: Sequence[Any] = (is_installed and noted.get("application")) or noted["line"]
    return line


def options(wants: Sequence[Any]) -> str:
    cut, pad, splits = wants
    given: dict[str, Any] = {}
    if isinstance(cut, list):
        given |= {"truncation": cut[0] == "longest_first" or cut[0], "max_length": cut[1], "stride": cut[2]}
        given["truncation_side"] = cut[3] == "left" and "left"
    if isinstance(pad, list):
        given |= {"padding": "max_length" if pad[0] else True, "pad_to_multiple_of": pad[1]}
        given |= {
            "max_length": pad[0] or given.get("max_length"),
            "padding_side": pad[2] == "left" and "left",
        }
    given["split_special_tokens"] = splits
    words = [f"{name}={value!r}" for name, value in given.items() if value]
    for name, value in (("truncation", cut), ("padding", pad)):
        if type(value) is int:
            words.append(f"the {name} that was set on the backend")
    return ", ".join(words)
