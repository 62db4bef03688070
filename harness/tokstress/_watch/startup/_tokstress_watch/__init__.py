"""Runs inside a watched program, on the standard library alone: its environment may lack tokstress.

Until a tokenizer is imported, it loads nothing but this file.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VARIABLE = "TOKSTRESS_WATCH"
"""The file for notes, after any of the words `passive:` and `text:`."""
_HOME = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_FOLLOWED = ("tokenizers", "transformers.tokenization_", "tokstress.wrappers._slots")
setting = ""


def start() -> None:
    global setting
    if setting or not os.environ.get(VARIABLE):
        return
    setting = os.environ[VARIABLE]
    note("started")
    sys.meta_path.insert(0, _AfterImport())
    for name, module in list(sys.modules.items()):
        if _is_followed(name):
            _follow(module)


def note(event: str, **fields: object) -> None:
    """At once and with no buffer, so that a process which is killed loses nothing."""
    line = f'{{"event": "{event}"}}'
    if fields:
        import json

        line = json.dumps({"event": event, **fields})
    try:
        file = os.open(setting[setting.index(os.sep) :], os.O_WRONLY | os.O_APPEND)
        os.write(file, f"{line}\n".encode())
        os.close(file)
    except OSError:  # the watcher has gone, and the program must not suffer for it
        pass


def _is_followed(name: str) -> bool:
    return name in ("subprocess", *_FOLLOWED) or name.startswith(_FOLLOWED[1])


def _follow(module: Any) -> None:
    try:
        if module.__name__ == "subprocess":
            _follow_children(module.Popen)
        else:
            from . import hooks

            hooks.install(module)
    except Exception as error:
        note("broken", error=repr(error))


class _AfterImport:
    """A finder that lets the others find."""

    def find_spec(self, name: str, *where: Any) -> Any:
        if not _is_followed(name):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (each.find_spec(name, *where) for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, found), None)
        if run := spec and getattr(spec.loader, "exec_module", None):

            def run_and_follow(module: Any) -> None:
                run(module)
                if module.__name__ == name:  # one loader may serve many modules
                    _follow(module)

            spec.loader.exec_module = run_and_follow
        return spec


def _follow_children(popen: Any) -> None:
    """Even one that is given an environment of its own."""
    import functools

    original = popen.__init__

    @functools.wraps(original)
    def start_child(self: Any, args: Any, *more: Any, **options: Any) -> None:
        given = os.environ if options.get("env") is None else options["env"]
        path = [each for each in str(given.get("PYTHONPATH", "")).split(os.pathsep) if each]
        # An empty value is how tokstress's own checks, which race on purpose, opt out.
        is_lost = given.get(VARIABLE) is None or path[:1] != [_HOME]
        if is_lost and given.get(VARIABLE) != "" and len(more) < 10:
            options["env"] = {**given, VARIABLE: setting, "PYTHONPATH": os.pathsep.join([_HOME, *path])}
        if isinstance(args, (list, tuple)) and (flag := deaf_flag([*map(str, args)])):
            note("unwatched", flag=flag)
        original(self, args, *more, **options)

    popen.__init__ = start_child


def deaf_flag(command: list[str]) -> str:
    """The option with which this Python would ignore `PYTHONPATH` or `sitecustomize`, if any."""
    words = iter(command[1:] if command and os.path.basename(command[0]).startswith("python") else ())
    for word in words:
        if not word.startswith("-") or word == "-":
            break
        for letter in "" if word.startswith("--") else word[1:]:
            if letter in "IES":
                return f"-{letter}"
            if letter in "cm":
                return ""
            if letter in "WX":
                if word.endswith(letter):  # its value is the next word
                    next(words, None)
                break
    return ""
