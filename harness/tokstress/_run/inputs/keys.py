"""The keys of the configuration, and what each takes."""

import difflib
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from tokstress._core.errors import UsageError, unknown
from tokstress._core.subject import DEVICES, SHARING, STRATEGIES
from tokstress._kinds.engines.history import ENGINES
from tokstress._options import LIMITS, OF_A_CHECK
from tokstress._subjects import declared
from tokstress._transports import registry


@dataclass(frozen=True)
class Key:
    takes: str
    fits: Callable[[Any], object]
    """False for the wrong kind of value. It may raise `UsageError` to say more."""
    required: bool = False


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf


def _are_ratios(value: Any) -> bool:
    ratios = list(value.values()) if isinstance(value, dict) else [value]
    return bool(ratios) and all(_is_positive(each) and each > 1 for each in ratios)


def _is_day(value: Any) -> bool:
    try:
        return bool(date.fromisoformat(str(value))) and bool(re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)))
    except ValueError:
        return False


def _is_strategy(name: str) -> bool:
    if name not in STRATEGIES and ":" not in name:
        raise unknown("strategy", name, [*STRATEGIES, "module:callable"])
    return True


def _one_of(what: str, choices: tuple[str, ...]) -> Key:
    def fits(value: Any) -> bool:
        if isinstance(value, str) and value not in choices:
            raise unknown(what, value, choices)
        return value in choices

    return Key(" or ".join(map(json.dumps, choices)), fits)


def _names(example: str, fits: Callable[[list[str]], object] = bool) -> Key:
    # An empty list could mean all or none.
    return Key(
        f'a list of one or more strings, such as ["{example}"]',
        lambda value: isinstance(value, list) and value and all(map(_is_text, value)) and fits(value),
    )


_TEXT = Key("a string", _is_text)
_SCENARIOS = _names("race.*")

_TAKES = {
    "text": _TEXT,
    "switch": Key("true or false", lambda value: type(value) is bool),
    "seconds": Key("a number of seconds above 0", _is_positive),
    "percent": Key("a number of percent above 0, such as 10", _is_positive),
    "size": Key("a whole number above 1", lambda value: type(value) is int and value > 1),
    "memory": Key("a whole number of MiB above 0", lambda value: type(value) is int and value > 0),
    "count": Key("a whole number above 0", lambda value: type(value) is int and value > 0),
    "seed": Key("a whole number", lambda value: type(value) is int),
    "sharing": _one_of("sharing", SHARING),
    "device": _one_of("device", DEVICES),
    "engine": _one_of("engine", ENGINES),
    "params": Key(
        "a list of tables, such as [{ ban = [5] }]",
        lambda value: isinstance(value, list) and all(isinstance(each, dict | str) for each in value),
    ),
    "strategies": _names("queue", lambda names: all(map(_is_strategy, names))),
    "scenarios": _SCENARIOS,
    "transports": _names("spawn", lambda names: registry.select(names) is not None),
    "ids": Key(
        "a list of token ids, such as [50256]",
        lambda value: isinstance(value, list) and all(type(each) is int and each >= 0 for each in value),
    ),
    "calls": Key(
        'a list of strings, such as ["count_tokens(text)"]',
        lambda value: isinstance(value, list) and all(_is_text(e) and declared.methods_of(e) for e in value),
    ),
}
_OPTIONS = {each.plural or each.flag: each for each in (*OF_A_CHECK, *LIMITS) if each.takes or each.plural}
_KEYS = {name: _TAKES[each.takes or each.plural] for name, each in _OPTIONS.items()}
SUBJECT = {
    "target": replace(_TEXT, required=True),
    **{name: key for name, key in _KEYS.items() if _OPTIONS[name].of == "subject"},
}
RUN = {
    "subjects": Key("a list of one or more targets or tables", lambda v: isinstance(v, list) and v),
    **_KEYS,
    "waivers": Key("a list of tables, each under [[tool.tokstress.waivers]]", lambda v: isinstance(v, list)),
}
WAIVER = {
    "finding": Key(
        'the whole id of a finding, in quotes, such as "70240d8a"',
        lambda value: isinstance(value, str) and re.fullmatch("[0-9a-f]{8}", value),
        required=True,
    ),
    "reason": replace(_TEXT, required=True),
    "expires": Key("a date, such as 2031-01-31", _is_day, required=True),
    "target": _TEXT,
    "strategy": Key("a string", lambda value: _is_text(value) and _is_strategy(value)),
    "scenarios": _SCENARIOS,
    "up-to": Key(
        'a ratio above 1, such as 1.5, or one for each workload, such as up-to."short prompt" = 1.5',
        _are_ratios,
    ),
}
_MEANT = {
    "target": "subjects",
    "targets": "subjects",
    "thresholds": "max-slowdown",
    "threshold": "max-slowdown",
    "id": "finding",
    "until": "expires",
    **dict.fromkeys(("ratio", "max-ratio", "workloads"), "up-to"),
}
"""Likely guesses that are not spelt like the key that is meant."""


def checked(table: Any, keys: Mapping[str, Key], where: str) -> dict[str, Any]:
    """The table, with underscores for the hyphens in its keys."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table; got {_shown(table)}")
    for name, value in table.items():
        if name not in keys:
            raise UsageError(f"unknown key {name!r} in {where}; {_hint(name, keys)}")
        try:
            fits = keys[name].fits(value)
        except UsageError as error:
            raise UsageError(f"{name} in {where}: {error}") from None
        if not fits:
            raise UsageError(f"{name} in {where} must be {keys[name].takes}; got {_shown(value)}")
    if missing := [name for name, key in keys.items() if key.required and name not in table]:
        raise UsageError(f"{where} needs {missing[0]}: {keys[missing[0]].takes}")
    return {name.replace("-", "_"): value for name, value in table.items()}


def _hint(name: str, keys: Mapping[str, Key]) -> str:
    if name in RUN:
        return "it belongs directly under [tool.tokstress], above any subject or waiver"
    near = difflib.get_close_matches(name.lower().replace("_", "-"), keys, n=1)
    near = [_MEANT[name]] if _MEANT.get(name) in keys else near
    return f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(keys)}"


def _shown(value: Any) -> str:
    return "a table" if isinstance(value, dict) else json.dumps(value, default=str, ensure_ascii=False)[:80]
