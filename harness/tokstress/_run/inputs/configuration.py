"""This module finds and reads the `[tool.tokstress]` table of a pyproject.toml."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._run.inputs import textfile

_LARGEST_FILE = 4 << 20


@dataclass(frozen=True)
class Configuration:
    """The keys that the user set, with underscores for hyphens. Their values have been validated."""

    path: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    subjects: tuple[Mapping[str, Any], ...] = ()
    waivers: tuple[Mapping[str, Any], ...] = ()

    @property
    def folder(self) -> str:
        """The folder from which the configuration's relative paths start."""
        return os.path.dirname(self.path) if self.path else os.getcwd()


def find(start: str | os.PathLike[str] = ".") -> Configuration:
    """Read the nearest table at or above this folder, within its repository, or return an empty one."""
    here = Path(start).absolute()
    for folder in (here, *here.parents):
        path = folder / "pyproject.toml"
        if os.path.isfile(path) and (found := _read(str(path))):
            return found
        if os.path.exists(folder / ".git"):
            break
    return Configuration()


def load(path: str | os.PathLike[str]) -> Configuration:
    """Read the table of a file that the user named."""
    if found := _read(os.path.abspath(path)):
        return found
    raise UsageError(f"{path} has no [tool.tokstress] table")


def _read(path: str) -> Configuration | None:
    try:
        document = _parse(path)
        _refuse_mistyped_heading(document)
        tools = document.get("tool")
        if not isinstance(tools, dict) or "tokstress" not in tools:
            return None
        # Importing pydantic would slow down every command that has no configuration.
        from tokstress._run.inputs import schema

        options = schema.validate(tools["tokstress"])
    except textfile.EncodingError as error:
        raise UsageError(f"{path}: {error}; save it as UTF-8") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    subjects, waivers = options.pop("subjects", []), options.pop("waivers", [])
    for table in (options, *subjects):
        _resolve_paths(table, os.path.dirname(path))
    return Configuration(path, options, tuple(subjects), tuple(waivers))


def _parse(path: str) -> dict[str, Any]:
    with textfile.open_binary(path, _LARGEST_FILE) as file:
        # A file that never mentions us, even mistyped, is not ours to complain about. UTF-16 adds the NULs.
        if b"tokstr" not in file.read().replace(b"\0", b"").lower():
            return {}
        file.seek(0)
        text = "".join(textfile.lines(file, textfile.marked_encoding(file) or "utf-8"))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = f"it is not valid TOML: {error}"
        if "\u201c" in text or "\u2018" in text:
            message += "; it has curly quotes, and TOML takes straight ones"
        if "\u00a0" in text:
            message += "; it has a no-break space, and TOML takes ordinary ones"
        raise UsageError(message) from None


def _refuse_mistyped_heading(document: dict[str, Any]) -> None:
    """If we ignored `[tool.tokstres]`, a run would check the built-in tokenizer and not the user's."""
    headings = list(document)
    for parent, table in document.items():
        if parent.lower() in ("tool", "tools") and isinstance(table, dict):
            headings += [f"{parent}.{name}" for name in table]
    for heading in headings:
        name = heading.rpartition(".")[2].lower()
        if heading != "tool.tokstress" and difflib.get_close_matches(name, ["tokstress"], cutoff=0.85):
            raise UsageError(f"unknown table [{heading}]; did you mean [tool.tokstress]?")


def _resolve_paths(table: dict[str, Any], folder: str) -> None:
    """Make the table's paths start at the configuration's folder."""
    if "corpus" in table:
        table["corpus"] = os.path.join(folder, os.path.expanduser(table["corpus"]))
    if table.get("requests", "").endswith(".py"):  # otherwise it names a module
        table["requests"] = os.path.join(folder, os.path.expanduser(table["requests"]))
