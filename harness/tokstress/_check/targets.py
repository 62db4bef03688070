"""Reads a TARGET and a strategy into a recipe, refusing what can be refused without loading anything."""

import base64
import inspect
import os
import re
import zlib
from dataclasses import replace
from typing import Literal

from tokstress._data.errors import UsageError, unknown
from tokstress._data.subject import BUILTINS, DEVICES, SHARING, STRATEGIES, Recipe
from tokstress._engine import definitions

_CALLABLE = re.compile(r"(?P<home>.+\.py|[\w.]+):(?P<name>[\w.]+)")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def recipe_for(
    target: object,
    strategy: str = "none",
    trust_remote_code: bool = False,
    *,
    sharing: str = "per-request",
    vocab_size: int | None = None,
    device: str = "cpu",
) -> Recipe:
    for what, name, choices in (("sharing", sharing, SHARING), ("device", device, DEVICES)):
        if name not in choices:
            raise unknown(what, str(name), choices)
    if vocab_size is not None and (type(vocab_size) is not int or vocab_size < 2):
        raise UsageError(f"the vocabulary size must be a whole number above 1; got {vocab_size!r}")
    recipe = _located(target, strategy, trust_remote_code)
    return replace(recipe, sharing=sharing, vocab_size=vocab_size, device=device)


def _located(target: object, strategy: str, trust_remote_code: bool) -> Recipe:
    if strategy not in STRATEGIES and not _CALLABLE.fullmatch(str(strategy)):
        raise unknown("strategy", str(strategy), [*STRATEGIES, "module:callable"])
    if isinstance(target, str | os.PathLike):
        name = str(os.fspath(target))
        source = _source(name)
        is_local = source != "builtin" and (source != "pretrained" or os.path.isdir(name))
        roots = (os.getcwd(),) if is_local or strategy not in STRATEGIES else ()
        return Recipe(name, source, strategy, trust_remote_code, roots)
    return _sent_over(target, strategy)


def _source(target: str) -> Literal["builtin", "pretrained", "json", "file", "module"]:
    if target.startswith("builtin:"):
        if target.removeprefix("builtin:") not in BUILTINS:
            raise unknown("target", target, (f"builtin:{name}" for name in BUILTINS))
        return "builtin"
    path = os.path.expanduser(target)
    if os.path.isdir(path):
        return "pretrained"
    if os.path.isfile(path):
        if target.endswith(".py"):
            raise UsageError(f"say which function of {target} builds the subject: {target}:FACTORY")
        return "json"
    if match := _CALLABLE.fullmatch(target):
        if not match["home"].endswith(".py"):
            return "module"
        if not os.path.isfile(os.path.expanduser(match["home"])):
            raise UsageError(f"no such file: {match['home']}")
        return "file"
    if _HUB_NAME.fullmatch(target) and not target.endswith((".json", ".py")):
        return "pretrained"
    raise UsageError(
        f"no such file or folder: {target!r}; a target is a hub name, a folder, a tokenizer.json, "
        "package.module:factory, path/to/file.py:factory or builtin:NAME"
    )


def _sent_over(target: object, strategy: str) -> Recipe:
    is_instance = hasattr(target, "encode") and not inspect.isclass(target)
    if not is_instance and not callable(target):
        raise UsageError(f"expected a target or a factory, got a {type(target).__name__}")
    named = target if hasattr(target, "__qualname__") and not is_instance else type(target)
    home = getattr(named, "__module__", None) or ""
    name = f"{home}:{getattr(named, '__qualname__', '')}"
    try:
        pickled = definitions.send((lambda: target) if is_instance else target, definitions.own_modules(home))
    except Exception as error:
        raise UsageError(
            f"cannot send {name} to a child process: {type(error).__name__}: {error}; "
            "pass a factory that builds what it needs when it is called"
        ) from None
    encoded = base64.b64encode(zlib.compress(pickled)).decode()
    roots = dict.fromkeys([os.getcwd(), definitions.import_root(home) or os.getcwd()])
    return Recipe(name, "pickle", strategy, roots=tuple(roots), pickled=encoded)
