"""Finds `[tool.tokstress]` in pyproject.toml, and refuses what it cannot mean."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._run.inputs import keys, textfile

_LARGEST = 4 << 20
_STEM = "tokstr"
"""A file without this cannot hold our table, even mistyped, so its other mistakes are not our business."""


@dataclass(frozen=True)
class Configuration:
    """The keys that were given, spelt with underscores. Their values have been checked."""

    path: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    subjects: tuple[Mapping[str, Any], ...] = ()
    waivers: tuple[Mapping[str, Any], ...] = ()

    @property
    def folder(self) -> str:
        """Where its relative paths start."""
        return os.path.dirname(self.path) if self.path else os.getcwd()


def find(start: str | os.PathLike[str] = ".") -> Configuration:
    """The nearest table at or above this folder, within its repository; an empty one if there is none."""
    here = Path(start).absolute()
    for folder in (here, *here.parents):
        path = folder / "pyproject.toml"
        if os.path.isfile(path) and (found := _read(str(path))):
            return found
        if os.path.exists(folder / ".git"):
            break
    return Configuration()


def load(path: str | os.PathLike[str]) -> Configuration:
    """The table of a file that the user named."""
    if found := _read(os.path.abspath(path)):
        return found
    raise UsageError(f"{path} has no [tool.tokstress] table")


def _read(path: str) -> Configuration | None:
    text = "".join(textfile.lines(path, textfile.encoding_of(path, _LARGEST)))
    if _STEM not in text.lower():
        return None
    try:
        table = _table(tomllib.loads(text))
        return None if table is None else _checked(table, path)
    except tomllib.TOMLDecodeError as error:
        curly = "; it has curly quotes, and TOML takes straight ones" * any(c in text for c in "\u201c\u2018")
        raise UsageError(f"{path} is not valid TOML: {error}{curly}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _table(document: dict[str, Any]) -> Any:
    """A mistyped heading would otherwise check the built-in tokenizer, and none of the user's."""
    for home, table in {"": document, **{f"{name}.": each for name, each in document.items()}}.items():
        if isinstance(table, dict) and home.lower() in ("", "tool.", "tools."):
            for name in table:
                is_near = difflib.SequenceMatcher(None, name.lower(), "tokstress").ratio() > 0.85
                if is_near and home + name != "tool.tokstress":
                    raise UsageError(f"unknown table [{home}{name}]; did you mean [tool.tokstress]?")
    tools = document.get("tool")
    return tools.get("tokstress") if isinstance(tools, dict) else None


def _checked(table: Any, path: str) -> Configuration:
    options = keys.checked(table, keys.RUN, "tool.tokstress")
    subjects = [
        keys.checked({"target": each} if isinstance(each, str) else each, keys.SUBJECT, f"subject {number}")
        for number, each in enumerate(options.pop("subjects", ()), 1)
    ]
    waivers = [
        keys.checked(each, keys.WAIVER, f"waiver {number}")
        for number, each in enumerate(options.pop("waivers", ()), 1)
    ]
    for each in (options, *subjects):
        for key in ("corpus", "requests") if each.get("requests", "").endswith(".py") else ("corpus",):
            if key in each:
                each[key] = os.path.join(os.path.dirname(path), os.path.expanduser(each[key]))
    return Configuration(path, options, tuple(subjects), tuple(waivers))
