"""`tokstress.check`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from tokstress._check import agenda
from tokstress._check.run import unfold
from tokstress._data.errors import UsageError
from tokstress._data.report import Report
from tokstress._input import configuration
from tokstress._runner.server import Server

_Path = str | os.PathLike[str]
_OMITTED: Any = ...
"""Not None, which a mistaken factory returns, and which must not check the built-in tokenizer instead."""


def check(
    target: _Path | Callable[[], object] = _OMITTED,
    *,
    strategy: str | None = None,
    scenarios: str | Iterable[str] = (),
    seed: int | None = None,
    budget: float | None = None,
    timeout: float | None = None,
    max_memory: int | None = None,
    frozen: bool | None = None,
    transports: str | Iterable[str] = (),
    sharing: str | None = None,
    vocab_size: int | None = None,
    logits_width: int | None = None,
    prompt_ids: Iterable[int] = (),
    leading_ids: Iterable[int] = (),
    device: str | None = None,
    corpus: _Path | None = None,
    corpus_field: str | None = None,
    calls: str | Iterable[str] = (),
    trust_remote_code: bool | None = None,
    json: _Path | None = None,
    config: _Path | None = None,
) -> Report:
    """Check a target or a factory, which may be a closure. Arguments and defaults are `tokstress check`'s.

    No configuration is read unless `config` names a pyproject.toml. A fault is a failing report, not an
    exception; bad input raises `UsageError`.
    """
    options = {
        "strategies": None if strategy is None else [strategy],
        "scenarios": _listed(scenarios),
        "seed": seed,
        "budget": budget,
        "timeout": timeout,
        "max_memory": max_memory,
        "frozen": frozen,
        "transports": _listed(transports),
        "sharing": sharing,
        "vocab_size": vocab_size,
        "logits_width": logits_width,
        "prompt_ids": list(prompt_ids) or None,
        "leading_ids": list(leading_ids) or None,
        "device": device,
        "corpus": None if corpus is None else os.fspath(corpus),
        "corpus_field": corpus_field,
        "calls": _listed(calls),
        "trust_remote_code": trust_remote_code,
    }
    given = {name: value for name, value in options.items() if value is not None}
    table = configuration.Configuration() if config is None else configuration.load(config)
    only, *others = agenda.checks(table, [] if target is _OMITTED else [target], given)
    if others:
        raise UsageError(f"{config} has {len(others) + 1} subjects; choose one with a target and a strategy")
    settings = replace(only.settings, json=None if json is None else os.fspath(json))
    with Server() as server:
        *_, report = unfold(server, only.recipe, only.scenarios(), settings)
    return report


def _listed(names: str | Iterable[str]) -> list[str] | None:
    return [names] if isinstance(names, str) else list(names) or None
