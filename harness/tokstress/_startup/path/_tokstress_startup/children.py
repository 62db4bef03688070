"""Keeps the tools on in whatever this Python starts or execs, even with an environment of its own."""

from __future__ import annotations

import os

from .imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

FOLDERS = "TOKSTRESS_STARTUP"
"""The variable with the folders that must come first on `PYTHONPATH`."""
inherited: dict[str, str] = {}
"""The variables that every child gets."""
_listeners: list[Callable[[list[str], str], None]] = []
_POPEN_ENV = 9
"""The place of `env` among the arguments of Popen that follow the command."""


def follow(variable: str, on_child: Callable[[list[str], str], None]) -> None:
    """Pass `variable` on to every child. `on_child` gets each child's command and its `isolating_flag`."""
    if not inherited:
        _follow_the_environment()
        _follow_exec()
        after_import(lambda name: name == "subprocess", lambda module: _follow_popen(module.Popen))
    inherited.update({name: os.environ.get(name, "") for name in (variable, FOLDERS)})
    _listeners.append(on_child)
    if not os.environ.get("PYTHONPATH", "").startswith(inherited[FOLDERS]):
        os.putenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))  # whose hook puts the folders back


def in_front(folders: str, path: str) -> str:
    """The search path with `folders` first, and each of them once."""
    first = folders.split(os.pathsep)
    rest = [each for each in path.split(os.pathsep) if each not in first] if path else []
    return os.pathsep.join([*first, *rest])


def isolating_flag(command: Sequence[str]) -> str:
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


def _with_our_variables(given: Mapping[Any, Any]) -> dict[str, str]:
    amended = {**inherited, **{os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}}
    amended["PYTHONPATH"] = in_front(amended[FOLDERS] or inherited[FOLDERS], amended.get("PYTHONPATH", ""))
    return amended


def _announce(command: object) -> None:
    given = command if isinstance(command, (list, tuple)) else [command]
    words = [os.fsdecode(each) for each in given if isinstance(each, (str, bytes, os.PathLike))]
    for listener in _listeners:
        listener(words, isolating_flag(words))


def _replace_in_os(name: str, hook: Any) -> None:
    """Replace a function of `os` with a hook that can be pickled by name, as the original can."""
    original = getattr(os, name)
    hook.__module__, hook.__name__, hook.__qualname__, hook.__wrapped__ = "os", name, name, original
    if original in os.supports_fd:
        os.supports_fd.add(hook)
    setattr(os, name, hook)


def _follow_the_environment() -> None:
    """Keep our variables in the real environment. `os.environ` still shows just what the program sets."""
    put, unset = os.putenv, os.unsetenv

    def putenv(name: Any, value: Any, /) -> None:
        if os.fsdecode(name) == "PYTHONPATH":
            value = in_front(inherited[FOLDERS], os.fsdecode(value))
        put(name, value)

    def unsetenv(name: Any, /) -> None:
        if os.fsdecode(name) == "PYTHONPATH":
            put(name, inherited[FOLDERS])
        elif os.fsdecode(name) not in inherited:
            unset(name)

    _replace_in_os("putenv", putenv)
    _replace_in_os("unsetenv", unsetenv)


def _follow_exec() -> None:
    """Hook the functions that all the `exec` and `spawn` functions of `os` end up calling."""
    plain = os.execv

    def execv(path: Any, argv: Any, /) -> None:
        _announce(argv)
        plain(path, argv)

    def with_an_environment(original: Callable[..., Any]) -> Callable[..., Any]:
        def hook(path: Any, argv: Any, env: Any, **options: Any) -> Any:
            _announce(argv)
            return original(path, argv, None if env is None else _with_our_variables(env), **options)

        return hook

    _replace_in_os("execv", execv)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        if hasattr(os, name):
            _replace_in_os(name, with_an_environment(getattr(os, name)))


def _follow_popen(popen: Any) -> None:
    import functools

    original = popen.__init__

    @functools.wraps(original)
    def start_child(self: Any, args: Any, *more: Any, **options: Any) -> None:
        if options.get("env") is not None:
            options["env"] = _with_our_variables(options["env"])
        elif len(more) > _POPEN_ENV and more[_POPEN_ENV] is not None:
            more = (*more[:_POPEN_ENV], _with_our_variables(more[_POPEN_ENV]), *more[_POPEN_ENV + 1 :])
        _announce(args)
        original(self, args, *more, **options)

    popen.__init__ = start_child
