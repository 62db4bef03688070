"""Turns a target and its options into a `Recipe`, and rejects what is wrong without loading anything."""

import base64
import inspect
import json
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from tokstress._core.errors import UsageError, unknown
from tokstress._core.subject import BUILTINS, DEVICES, SHARING, STRATEGIES, Recipe
from tokstress._kinds.choice import all_checks
from tokstress._processes import environments
from tokstress._subjects import by_value

_CALLABLE = re.compile(r"(?P<home>.+\.py|[\w.]+):(?P<name>[\w.]+)")
_WIDEST = 1 << 24
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def recipe_for(
    target: object,
    strategy: str = "none",
    trust_remote_code: bool = False,
    *,
    sharing: str = "per-request",
    vocab_size: int | None = None,
    device: str = "cpu",
    logits_width: int | None = None,
    prompt_ids: str | Sequence[int] = (),
    leading_ids: str | Sequence[int] = (),
    engine: str = "",
    params: Sequence[object] = (),
    against: object = None,
    requests: str | None = None,
    python: str | None = None,
    against_python: str | None = None,
) -> Recipe:
    located = _located(target, strategy, trust_remote_code)
    for what, name, choices in (("sharing", sharing, SHARING), ("device", device, DEVICES)):
        if name not in choices:
            raise unknown(what, str(name), choices)
    for what, size in (("vocabulary size", vocab_size), ("width of the logits", logits_width)):
        if size is not None and (type(size) is not int or not 1 < size <= _WIDEST):
            raise UsageError(f"the {what} must be a whole number above 1, up to {_WIDEST:,}; got {size!r}")
    if (logits_width or _WIDEST) < (vocab_size or 0):
        raise UsageError(f"logits that are {logits_width} wide cannot hold a vocabulary of {vocab_size}")
    if requests is not None:
        located = replace(located, requests=_requests(requests), roots=located.roots or (os.getcwd(),))
    if python is not None:
        located = replace(located, python=environments.locate(python, "--python"))
    reference = None
    if against is not None or against_python is not None:
        reference = _located(target if against is None else against, "none", trust_remote_code)
        if against_python is not None:
            reference = replace(reference, python=environments.locate(against_python, "--against-python"))
    recipe = replace(
        located,
        against=reference,
        engine=engine,
        params=tuple(dict.fromkeys(map(_params, params))),
        sharing=sharing,
        vocab_size=vocab_size,
        device=device,
        logits_width=logits_width,
        prompt_ids=_ids("prompt", prompt_ids, logits_width or _WIDEST),
        leading_ids=_ids("leading", leading_ids, logits_width or _WIDEST),
    )
    for checks in all_checks():
        checks.check_recipe(recipe)
    return recipe


def _requests(given: str) -> str:
    """Validate `--requests`.

    A path is made relative where possible, so that a report replays in any checkout.
    """
    path = os.path.expanduser(given)
    if given.endswith(".py") and os.path.isfile(path):
        return path if (nearby := os.path.relpath(path)).startswith("..") else nearby
    if given.endswith(".py") or not all(map(str.isidentifier, given.split("."))):
        raise UsageError(f"no such file of requests: {given!r}; give path/to/file.py or package.module")
    return given


def _params(given: object) -> str:
    try:
        value = json.loads(given) if isinstance(given, str) else given
        if isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False)
        problem = f"it is a {type(value).__name__}"
    except (TypeError, ValueError, RecursionError) as error:
        problem = str(error)
    raise UsageError(f"""--params takes a JSON object, as '{{"ban": [5]}}'; got {given!r:.80}: {problem}""")


def _ids(what: str, given: str | Sequence[int], width: int) -> tuple[int, ...]:
    """Parse token ids, given as a list or as text such as `5,7`, `5 7` or `[5, 7]`."""
    items = re.findall(r"[^\s,\[\]]+", given) if isinstance(given, str) else given
    if not all(re.fullmatch("[0-9]{1,9}", str(each)) and int(each) < width for each in items):
        raise UsageError(f"the {what} ids must be whole numbers from 0 to {width - 1:,}; got {given!r:.80}")
    return tuple(map(int, items))


def _located(target: object, strategy: str, trust_remote_code: bool) -> Recipe:
    if strategy not in STRATEGIES and not _CALLABLE.fullmatch(str(strategy)):
        raise unknown("strategy", str(strategy), [*STRATEGIES, "module:callable"])
    if isinstance(target, str | os.PathLike):
        name = str(os.fspath(target))
        source = _source(name)
        is_local = source != "builtin" and (source != "pretrained" or os.path.isdir(name))
        roots = (os.getcwd(),) if is_local or strategy not in STRATEGIES else ()
        return Recipe(name, source, strategy, trust_remote_code, roots)
    return _recipe_for_an_object(target, strategy)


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


def _recipe_for_an_object(target: object, strategy: str) -> Recipe:
    is_instance = hasattr(target, "encode") and not inspect.isclass(target)
    if not is_instance and not callable(target):
        raise UsageError(f"expected a target or a factory, got a {type(target).__name__}")
    named = target if hasattr(target, "__qualname__") and not is_instance else type(target)
    home = getattr(named, "__module__", None) or ""
    name = f"{home}:{getattr(named, '__qualname__', '')}"
    try:
        pickled = by_value.send((lambda: target) if is_instance else target, by_value.own_modules(home))
    except Exception as error:
        raise UsageError(
            f"cannot send {name} to a child process: {type(error).__name__}: {error}; "
            "pass a factory that builds what it needs when it is called"
        ) from None
    encoded = base64.b64encode(zlib.compress(pickled)).decode()
    roots = dict.fromkeys([os.getcwd(), by_value.import_root(home) or os.getcwd()])
    return Recipe(name, "pickle", strategy, roots=tuple(roots), pickled=encoded)
