"""Runs inside a protected program. Until that imports transformers, it loads nothing else."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VARIABLE = "TOKSTRESS_PROTECT"
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_MOST_READ = 65536
_ESCAPES = {
    r"(?<![\w$])PYTHONPATH=(?!\S*\$\{?PYTHONPATH)|(\bunset|\s-u)\s+PYTHONPATH\b": (
        "replaces PYTHONPATH, so a Python that it starts is NOT protected unless tokstress is installed "
        "there. Write PYTHONPATH=$PYTHONPATH:... instead"
    ),
    r"\benv\s+(-i|-|--ignore-environment)\s|(^|[\s/;&|(])(sudo|su|runuser|doas)\s": (
        "may clear the environment, and a Python that it then starts is NOT protected. "
        "Put `tokstress protect --` straight before that Python's command"
    ),
    r"python[\d.t]*[\"']?(\s+-\w+)*?\s+-[bBdiOPqsuvx]*[IES]": (
        "starts a Python with -I, -E or -S, which is NOT protected. "
        "Remove that option, or call tokstress.wrappers.protect() in that program"
    ),
}
"""For each pattern in a shell command that leaves a Python unprotected, the warning to give."""
_said: set[str] = set()


def start(after_import: Callable[[Callable[[str], bool], Callable[[Any], None]], None]) -> None:
    after_import(lambda name: name == "transformers", _protect)


def on_child(command: list[str], flag: str) -> None:
    if flag:
        warn(f"a child runs as python {flag}, and is NOT protected")
    elif command:
        for escape in ways_to_escape(command):
            warn(f"a child's command {escape}")


def ways_to_escape(command: list[str]) -> list[str]:
    """Search the command, and the script that it runs, for ways in which a Python may go unprotected."""
    import re

    if re.fullmatch(r"(\S*/)?python[\d.t]*", command[0]):  # its arguments are its own
        return []
    text = " ".join(command)
    is_a_shell = os.path.basename(command[0]) in _SHELLS
    scripts = [each for each in command[1:] if not each.startswith("-")] if is_a_shell else command
    for script in scripts[:1]:
        first, _, rest = read_start(script).partition("\n")
        runs_in_a_shell = first.startswith("#!") and any(
            os.path.basename(e) in _SHELLS for e in first.split()
        )
        if is_a_shell or runs_in_a_shell:
            text += "\n" + re.sub(r"(?m)^\s*#.*", "", f"{first}\n{rest}")
        elif first.startswith("#!"):
            text += "\n" + first
    return [escape for pattern, escape in _ESCAPES.items() if re.search(pattern, text)]


def read_start(script: str) -> str:
    """Read the start of a regular file. Anything else gives "", since reading a pipe would empty it."""
    try:
        if not os.path.isfile(script):
            return ""
        with open(script, encoding="utf-8", errors="replace") as file:
            return file.read(_MOST_READ)
    except (OSError, ValueError):
        return ""


def warn(words: str) -> None:
    if words not in _said:
        _said.add(words)
        try:  # noqa: SIM105 - contextlib is not loaded yet
            os.write(2, f"tokstress: {words}\n".encode(errors="replace"))
        except OSError:
            pass


def _protect(_: object) -> None:
    """Call `protect`. If that fails, so does the import of transformers, or the program would race."""
    try:
        _make_importable()
        from tokstress.wrappers import protect

        protect()
    except Exception as error:
        words = f"cannot protect {sys.executable}: {type(error).__name__}: {error}"
        warn(words)
        raise RuntimeError(f"tokstress {words}") from error


def _make_importable() -> None:
    """If the program's environment lacks tokstress, give it ours, without our other packages."""
    from importlib import util

    found = "tokstress" in sys.modules or getattr(util.find_spec("tokstress"), "origin", None)
    if not found:  # a bare folder of that name, such as a clone, has no origin
        spec: Any = util.spec_from_file_location("tokstress", os.path.join(_PACKAGE, "__init__.py"))
        sys.modules["tokstress"] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)
