"""Decides which of a program's own words a report may keep. Any argument may be a key or a prompt."""

import os
import re
import shutil
from collections.abc import Sequence
from typing import Any

_ASSIGNMENT = re.compile(r"\w+=")
_PYTHONS_OWN = re.compile(
    r"MainThread|(Thread|Dummy)-\d+( \([\w<>]+\))?|(ThreadPoolExecutor-\d+|asyncio)_\d+|AnyIO worker thread"
)
_PLAIN_WORDS = re.compile(r"([A-Z]?[a-z]{1,12}[-_ ]?){1,3}(\d{1,3}[-_]?){0,2}")
_HUB_NAME = re.compile(r"[\w.-]+(/[\w.-]+)?")
_SHORTEST_ARGUMENT, _SHORTEST_VARIABLE = 4, 8


def program_name(command: Sequence[str]) -> str:
    """The executable's name and, for Python, that of its script or module.

    A word is kept only if it really names one of those, since any other may be a secret.
    """
    first, *rest = command
    if not shutil.which(first):  # it may be a whole command in quotes, or an assignment
        return os.path.basename(re.split(r"[\s=]", first.strip())[0])
    name = os.path.basename(first)
    if name == "tokstress" and rest[:2] == ["protect", "--"] and rest[2:]:
        return program_name(rest[2:])
    if name == "env":
        while rest and _ASSIGNMENT.match(rest[0]):
            rest.pop(0)
        return program_name(rest) if rest and shutil.which(rest[0]) else name
    return f"{name} {_script(rest)}".rstrip() if re.fullmatch(r"python[\d.]*t?", name) else name


def _script(arguments: list[str]) -> str:
    words = iter(arguments)
    for word in words:
        if word == "-m":
            return module if re.fullmatch(r"[\w.]+", module := next(words, "")) else ""
        if word in ("-W", "-X"):
            next(words, None)
        elif not word.startswith("-"):
            return os.path.basename(word) if os.path.isfile(word) else ""
        elif not re.fullmatch(r"-([WX].+|[bBdEiIOPqsSuvx]+)", word):  # what follows -c or - is the program's
            break
    return ""


class Privacy:
    def __init__(self, arguments: Sequence[str], *, keep_text: bool) -> None:
        self._keep_text = keep_text
        pieces = {each for word in arguments for each in re.split(r"[\s=,:;@'\"()]+", word)}
        self._arguments = {each for each in pieces if len(each) >= _SHORTEST_ARGUMENT}
        self._variables = {each for each in os.environ.values() if len(each) >= _SHORTEST_VARIABLE}

    def cleaned(self, note: dict[str, Any]) -> dict[str, Any]:
        """Return the note without names that the program may have built from its arguments or requests."""
        note = {**note}
        if "made" in note:
            note["made"] = {**note["made"], "name": self._tokenizer(note["made"].get("name", ""))}
        if "uses" in note:
            note["uses"] = [self.cleaned(each) for each in note["uses"]]
        if "calls" in note:
            note["calls"] = [{**each, "thread": self._thread(each["thread"])} for each in note["calls"]]
        if "test" in note and not self._keep_text:
            note["test"] = re.sub(r"(?s)(::[^\[]*)\[.*", r"\1[...]", note["test"])
        return note

    def _thread(self, name: str) -> str:
        if _PYTHONS_OWN.fullmatch(name):
            return name
        is_given = any(each in name for each in (*self._arguments, *self._variables))
        return name if _PLAIN_WORDS.fullmatch(name) and not is_given else ""

    def _tokenizer(self, name: str) -> str:
        """Keep a name from the hub, but not a folder that was given as an argument, which may be secret."""
        is_given = any(each in name or name in each for each in self._arguments)
        if _HUB_NAME.fullmatch(name) and not os.path.exists(name):
            return name
        return name if re.fullmatch(r"[\w/.@~ -]+", name) and not is_given else ""
