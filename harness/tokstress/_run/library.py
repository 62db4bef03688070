"""This module holds `tokstress.check`, which runs a check from Python."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._core.report import Report
from tokstress._options import OF_A_CHECK, Option
from tokstress._processes.server import Server
from tokstress._run import agenda
from tokstress._run.inputs import configuration
from tokstress._run.loop import run_check

_Path = str | os.PathLike[str]
_OMITTED: Any = ...
"""The default target. It is not None, so that passing None by mistake is an error and not a passing check."""


def check(
    target: _Path | Callable[[], object] = _OMITTED,
    *,
    strategy: str | None = None,
    against: _Path | Callable[[], object] | None = None,
    python: _Path | None = None,
    against_python: _Path | None = None,
    requests: _Path | ModuleType | None = None,
    scenarios: str | Iterable[str] = (),
    seed: int | None = None,
    budget: float | None = None,
    jobs: int | None = None,
    timeout: float | None = None,
    max_memory: int | None = None,
    frozen: bool | None = None,
    transports: str | Iterable[str] = (),
    sharing: str | None = None,
    vocab_size: int | None = None,
    logits_width: int | None = None,
    prompt_ids: Iterable[int] = (),
    leading_ids: Iterable[int] = (),
    engine: str | None = None,
    params: str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]] = (),
    device: str | None = None,
    corpus: _Path | None = None,
    corpus_field: str | None = None,
    corpus_format: str | None = None,
    corpus_encoding: str | None = None,
    corpus_delimiter: str | None = None,
    corpus_skip_lines: int | None = None,
    calls: str | Iterable[str] = (),
    trust_remote_code: bool | None = None,
    json: _Path | None = None,
    config: _Path | None = None,
) -> Report:
    """Check a target or a factory, which may be a closure. Arguments and defaults are `tokstress check`'s.

    No configuration is read unless `config` names a pyproject.toml. A fault is a failing report, not an
    exception; bad input raises `UsageError`.
    """
    arguments = {**locals(), "strategies": strategy}
    values = {each.key: _normalise(each, arguments[each.key]) for each in OF_A_CHECK if each.takes}
    given = {key: value for key, value in values.items() if value not in (None, [])}
    table = configuration.Configuration() if config is None else configuration.load(config)
    only, *others = agenda.checks(table, [] if target is _OMITTED else [target], given)
    if others:
        raise UsageError(f"{config} has {len(others) + 1} subjects; choose one with a target and a strategy")
    settings = replace(only.settings, json=None if json is None else os.fspath(json))
    with Server() as server:
        *_, report = run_check(server, only.recipe, only.scenarios(), settings)
    return report


def _normalise(option: Option, value: Any) -> Any:
    """Return an argument as the configuration would give it: paths as strings, and iterables as lists."""
    if value is not None and (option.plural or option.takes == "ids"):
        return [value] if isinstance(value, str | Mapping) else list(value)
    if isinstance(value, ModuleType):
        return value.__file__
    return os.fspath(value) if isinstance(value, os.PathLike) else value
