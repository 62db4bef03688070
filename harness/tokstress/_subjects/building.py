"""Builds a subject from its recipe."""

import base64
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._core.subject import STRATEGIES, Recipe
from tokstress._subjects import by_value, devices, kinds, requests
from tokstress._subjects.builtin import builtin_tokenizer
from tokstress._subjects.invoke import tokenizer_of
from tokstress._tracing import state
from tokstress._tracing.anatomy import is_tokenizer_class, is_uncompiled
from tokstress._tracing.frames import subject_file
from tokstress._tracing.state import Watch
from tokstress.wrappers import make_thread_safe, protect
from tokstress.wrappers._classes import raw_copy
from tokstress.wrappers._kinds import has_only_compiled_tokenizers
from tokstress.wrappers._pool import pool_of

_PATH_AT_START = tuple(sys.path)
_wrapped: list[Any] = []
"""The targets that a strategy has wrapped in this process."""
strategy_in_use: Callable[[Any], Any] | None = None
"""The strategy's wrapping function, which must also wrap any later subject from the same factory."""


def build(recipe: Recipe, *, again: bool = False) -> Any:
    """Build the target and apply its strategy. With `again`, an earlier build has downloaded its files."""
    target = load_target(recipe, again=again)
    return strategy_of(recipe.strategy, recipe.roots)(target)


def load_target(recipe: Recipe, *, again: bool = False) -> Any:
    sys.path[:0] = [root for root in (os.getcwd(), *recipe.roots) if root not in sys.path]
    target = _target(recipe, again)
    load_requests(recipe)
    return target


def load_requests(recipe: Recipe) -> None:
    """Import the user's file of requests. Call this after loading the target, which that file may import."""
    if recipe.requests:
        requests.module = _import(recipe.requests, recipe.roots, is_a_script=False)


def _target(recipe: Recipe, again: bool) -> Any:
    if recipe.source in ("builtin", "pretrained", "json") and has_only_compiled_tokenizers():
        return _compiled(recipe, again)
    if recipe.source == "builtin":
        return builtin_tokenizer(recipe.target.removeprefix("builtin:"))
    if recipe.source == "pretrained":
        return _pretrained(recipe, again)
    if recipe.source == "json":
        with blaming(f"cannot load {recipe.target} as a tokenizer.json"):
            return _from_json(locate(recipe.target, recipe.roots))
    factory = load_factory(recipe)
    if hasattr(factory, "encode") and not inspect.isclass(factory):
        raise UsageError(f"{recipe.target} is a tokenizer, not a factory; name a function that returns it")
    for kind in kinds.built_in().values():
        if (ready := kind.without_calling(factory, recipe)) is not None:
            return ready
    state.factory = factory
    if recipe.device == "hpu":  # after the user's module, which may choose the mode
        devices.load_bridge()
    with blaming(f"the factory {recipe.target} raised"):
        subject = factory()
    if is_uncompiled(subject) and not recipe.requests:
        raise UsageError(f"{recipe.target} gave a Tokenizer that cannot encode; return its compile() instead")
    for kind in kinds.built_in().values():
        subject = kind.once_built(factory, subject, recipe)
    return subject


def load_factory(recipe: Recipe) -> Any:
    """Import or unpickle the recipe's factory, without calling it."""
    if recipe.source != "pickle":
        return _import_callable(recipe.target, recipe.roots)
    with blaming(f"cannot unpickle {recipe.target} in a child process"):
        return by_value.receive(zlib.decompress(base64.b64decode(recipe.pickled)))


def deployed_path(recipe: Recipe) -> list[str]:
    """Return the import path that a worker on another machine would have.

    It leaves out whatever the subject added to `sys.path` while it ran.
    """
    files = [recipe.strategy.rpartition(":")[0]]
    if recipe.source == "file":
        files.insert(0, recipe.target.rpartition(":")[0])
    folders = [str(locate(file, recipe.roots).resolve().parent) for file in files if file.endswith(".py")]
    return [*folders, os.getcwd(), *recipe.roots, *_PATH_AT_START]


def strategy_of(name: str, roots: tuple[str, ...]) -> Callable[[Any], Any]:
    """Return a function that applies the named strategy to a target."""

    def apply(target: Any) -> Any:
        global strategy_in_use
        if name == "none":
            return target
        _wrapped.append(target)
        if name == "protect":
            wrap: Callable[[Any], Any]
            wrap, blame = _protected, "raised"
        elif name in STRATEGIES:
            wrap, blame = partial(make_thread_safe, strategy=name), "cannot wrap the target"
        else:
            wrap, blame = _import_callable(name, roots), "raised"
        strategy_in_use = wrap
        with blaming(f"the strategy {name} {blame}"):
            return wrap(target)

    return apply


def _protected(target: Any) -> Any:
    protect()
    return target


@contextmanager
def blaming(context: str) -> Iterator[None]:
    """Turn any exception from the user's code into a `UsageError` that starts with `context`."""
    try:
        yield
    except UsageError:
        raise
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [f" ({file}:{frame.lineno})" for frame in frames if (file := subject_file(frame.filename))]
        text = " ".join(str(error).split())
        hint = ""
        if "habana" in "".join(traceback.format_exception(error)):
            hint = devices.bridge_hint(f"{error} {error.__cause__}")
        raise UsageError(f"{context}: {type(error).__name__}: {text}{''.join(places[:1])}{hint}") from None


def locate(path: str, roots: tuple[str, ...]) -> Path:
    """Look for the path in the working directory, then in the roots. A missing one is returned as it is."""
    candidates = [Path(root, os.path.expanduser(path)) for root in (os.getcwd(), *roots)]
    return next((candidate for candidate in candidates if candidate.exists()), Path(path))


def _compiled(recipe: Recipe, again: bool) -> Any:
    if recipe.source == "builtin":
        raise UsageError(
            f"{recipe.target} needs transformers, which does not load with tokenizers 1.0; "
            "name a hub model, a folder, a tokenizer.json or a factory"
        )
    path = locate(recipe.target, recipe.roots)
    with blaming(f"cannot load {recipe.target} with tokenizers 1.0"):
        return _compiled_tokenizer(path if path.exists() else recipe.target, offline=again)


def _pretrained(recipe: Recipe, again: bool) -> Any:
    from transformers import AutoTokenizer

    folder = locate(recipe.target, recipe.roots)
    what = "the folder" if folder.is_dir() else "the hub model"
    with blaming(f"cannot load a tokenizer from {what} {recipe.target}"):
        configured = any((folder / name).exists() for name in ("config.json", "tokenizer_config.json"))
        if (folder / "tokenizer.json").exists() and not configured:
            return _from_json(folder / "tokenizer.json")
        try:
            return AutoTokenizer.from_pretrained(
                str(folder) if folder.is_dir() else recipe.target,
                trust_remote_code=recipe.trust_remote_code,
                local_files_only=again,
            )
        except ValueError as error:
            if "trust_remote_code" not in str(error) or recipe.trust_remote_code:
                raise
            raise UsageError(
                f"{recipe.target} needs its own code to load; pass --trust-remote-code if you trust it"
            ) from None


def _compiled_tokenizer(source: Path | str, *, offline: bool = False) -> Any:
    """Load a tokenizer.json with tokenizers 1.0: from a file, a folder or the hub."""
    cls = importlib.import_module("tokenizers").Tokenizer  # with `import`, mypy would see the old class
    if isinstance(source, str):
        return cls.from_pretrained(source, local_files_only=offline).compile()
    return cls.from_file(source / "tokenizer.json" if source.is_dir() else source).compile()


def _from_json(path: Path) -> Any:
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_file(str(path)))


def _import(home: str, roots: tuple[str, ...], *, is_a_script: bool = True) -> ModuleType:
    with blaming(f"cannot import {home}"), _hinting_at_src_layout(roots):
        if home.endswith(".py"):
            return _import_file(locate(home, roots), is_a_script)
        return importlib.import_module(home)


def _import_callable(spec: str, roots: tuple[str, ...]) -> Any:
    home, _, name = spec.rpartition(":")
    found: Any = _import(home, roots)
    for part in name.split("."):
        if not hasattr(found, part):
            raise UsageError(f"{home} has nothing named {name!r}")
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"{spec} is a {type(found).__name__}, not a function")
    return found


@contextmanager
def _hinting_at_src_layout(roots: tuple[str, ...]) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        top = (error.name or "").partition(".")[0]
        if top and any(locate(f"src/{top}{end}", roots).exists() for end in ("", ".py")):
            error.msg += "; it is in src/, so install the project (pip install -e .) or set PYTHONPATH=src"
        raise


def _import_file(path: Path, is_a_script: bool) -> ModuleType:
    """Import a file, and put its folder on the import path.

    A script hides any installed package of the same name. Any other file must not, since the user's file of
    requests is often named `requests.py`.
    """
    path = path.resolve()
    sys.path.insert(0 if is_a_script else len(sys.path), str(path.parent))
    name = path.stem
    if not is_a_script and name not in sys.modules and name.isidentifier():
        found = importlib.util.find_spec(name)
        if found is not None and found.origin != str(path):
            name += "_"
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None  # noqa: PT018
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def is_a_strategys_wrapper(subject: Any) -> bool:
    """Return whether a strategy made this subject as a wrapper, instead of changing the target in place."""
    return any(tokenizer_of(target) is not subject for target in _wrapped[-1:])


def wrapped_by(subject: Any) -> Any:
    """Return the tokenizer that the subject wraps, so that the two can be compared, or None."""
    for target in _wrapped[-1:]:
        inner = tokenizer_of(target)
        if inner is not subject:  # they are the same object if the strategy only swapped the class
            return inner
    if pool := pool_of(subject):
        return raw_copy(subject, pool)
    watch = Watch(subject)
    others = [each for each in watch.tokenizers if each is not subject]
    if is_tokenizer_class(type(subject)):  # it may hold copies of itself, or a helper of another kind
        return next((each for each in others if isinstance(subject, type(each))), None)
    return next(iter(others + [each for each in watch.backends if each is not subject]), None)
