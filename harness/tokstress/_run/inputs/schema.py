"""These pydantic models say what `[tool.tokstress]` may hold, and `validate` words their errors.

The keys come from `_options.py`, so a new option is a key at once. A name that only one kind of subject
understands, such as a device's, is any string here, and is checked when the subject's recipe is made.
"""

import difflib
import json
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    model_validator,
)

from tokstress._core.errors import UsageError, unknown
from tokstress._core.subject import STRATEGIES
from tokstress._options import CONFIGURABLE
from tokstress._subjects import declared
from tokstress._transports import registry


def _known_strategy(name: str) -> str:
    if name not in STRATEGIES and ":" not in name:
        raise unknown("strategy", name, [*STRATEGIES, "module:callable"])
    return name


def _known_transports(names: list[str]) -> list[str]:
    registry.select(names)
    return names


def _valid_call(source: str) -> str:
    declared.methods_of(source)
    return source


def _one_or_more(example: str) -> Any:
    """An empty list is refused, because it could mean all or none."""
    return Field(min_length=1, description=f'a list of one or more strings, such as ["{example}"]')


# Each description completes the sentence "KEY must be ...".
_Text = Annotated[str, Field(pattern=r"\S", description="a string that is not blank")]
_Strategy = Annotated[_Text, AfterValidator(_known_strategy)]
_Scenarios = Annotated[list[_Text], _one_or_more("race.*")]
_Ratio = Annotated[float, Field(gt=1)]
_QuotedDate = Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\d$"), AfterValidator(date.fromisoformat)]
_TYPES: dict[str, Any] = {
    "text": _Text,
    "switch": Annotated[bool, Field(description="true or false")],
    "seconds": Annotated[float, Field(gt=0, description="a number of seconds above 0")],
    "percent": Annotated[float, Field(gt=0, description="a number of percent above 0, such as 10")],
    "integer": Annotated[int, Field(description="a whole number")],
    "lines": Annotated[int, Field(ge=0, description="a whole number of lines, 0 or more")],
    "count": Annotated[int, Field(gt=0, description="a whole number above 0")],
    "size": Annotated[int, Field(gt=1, description="a whole number above 1")],
    "memory": Annotated[int, Field(gt=0, description="a whole number of MiB above 0")],
    "ids": Annotated[
        list[Annotated[int, Field(ge=0)]], Field(description="a list of token ids, such as [50256]")
    ],
    "tables": Annotated[
        list[dict[str, Any] | str], Field(description="a list of tables, such as [{ ban = [5] }]")
    ],
    "strategies": Annotated[list[_Strategy], _one_or_more("queue")],
    "scenarios": _Scenarios,
    "transports": Annotated[list[_Text], _one_or_more("spawn"), AfterValidator(_known_transports)],
    "calls": Annotated[
        list[Annotated[str, AfterValidator(_valid_call)]],
        Field(description='a list of strings, such as ["count_tokens(text)"]'),
    ],
}
"""The type for each value of `Option.takes`."""


class _Table(BaseModel):
    """A TOML table. The defaults in its subclasses only make keys optional: `validate` leaves them out."""

    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, alias_generator=lambda name: name.replace("_", "-")
    )


def _fields_of_options(scope: str) -> dict[str, Any]:
    return {each.key: (_TYPES[each.takes], None) for each in CONFIGURABLE if each.scope == scope}


_SubjectOptions: Any = create_model("SubjectOptions", __base__=_Table, **_fields_of_options("subject"))
_RunOptions: Any = create_model("RunOptions", __base__=_SubjectOptions, **_fields_of_options("run"))


class Subject(_SubjectOptions):  # type: ignore[misc]
    target: _Text

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_target(cls, value: Any) -> Any:
        return {"target": value} if isinstance(value, str) else value


class Waiver(_Table):
    finding: str = Field(
        pattern="^[0-9a-f]{8}$", description='the whole id of a finding, in quotes, such as "70240d8a"'
    )
    reason: _Text
    expires: date | _QuotedDate = Field(description="a date, such as 2031-01-31")
    target: _Text = ""
    strategy: _Strategy = ""
    scenarios: _Scenarios = Field(default=[])
    up_to: _Ratio | Annotated[dict[str, _Ratio], Field(min_length=1)] = Field(
        default={},
        description="a ratio above 1, such as 1.5, or one for each workload, "
        'such as up-to."short prompt" = 1.5',
    )


class Run(_RunOptions):  # type: ignore[misc]
    subjects: list[Subject] = Field([], min_length=1, description="a list of one or more targets or tables")
    waivers: list[Waiver] = Field([], description="a list of tables, each under [[tool.tokstress.waivers]]")


_NESTED: dict[str, tuple[str, type[BaseModel]]] = {
    "subjects": ("subject", Subject),
    "waivers": ("waiver", Waiver),
}
_LIKELY_MISTAKES = {
    "target": "subjects",
    "targets": "subjects",
    "threshold": "max-slowdown",
    "thresholds": "max-slowdown",
    "id": "finding",
    "until": "expires",
    "ratio": "up-to",
    "max-ratio": "up-to",
    "workloads": "up-to",
}
"""Users may write these for a key that is spelt quite differently."""


def validate(table: Any) -> dict[str, Any]:
    """Return the keys that the table sets, with underscores for hyphens, or raise `UsageError`."""
    try:
        return dict(Run.model_validate(table).model_dump(exclude_unset=True))
    except ValidationError as failure:
        # A mistyped key is also a missing one, and the typo is the more useful thing to hear of.
        first = min(failure.errors(), key=lambda error: error["type"] == "missing")
        raise UsageError(_explain(first, table)) from None


def keys_of(model: type[BaseModel]) -> dict[str, str]:
    """Return each key as users write it, with a description of its value."""
    return {field.alias or name: field.description or "" for name, field in model.model_fields.items()}


def _explain(error: Mapping[str, Any], table: Any) -> str:
    location, place, keys = error["loc"], "tool.tokstress", keys_of(Run)
    if len(location) > 1 and location[0] in _NESTED:
        name, index, *location = location
        noun, model = _NESTED[name]
        table, place, keys = table[name][index], f"{noun} {index + 1}", keys_of(model)
    if not location:
        return f"{place} must be a table; got {_show(table)}"

    key = location[0]
    if error["type"] == "extra_forbidden":
        return f"unknown key {key!r} in {place}; {_suggest(key, keys)}"
    if error["type"] == "missing":
        return f"{place} needs {key}: {keys[key]}"
    if isinstance(cause := error.get("ctx", {}).get("error"), UsageError):
        return f"{key} in {place}: {cause}"
    value = table[key] if isinstance(table, dict) else table  # a subject may be a bare target
    return f"{key} in {place} must be {keys[key]}; got {_show(value)}"


def _suggest(key: str, keys: Mapping[str, str]) -> str:
    if key in keys_of(Run):
        return "it belongs directly under [tool.tokstress], above any subject or waiver"
    if _LIKELY_MISTAKES.get(key) in keys:
        return f"did you mean {_LIKELY_MISTAKES[key]!r}?"
    if close := difflib.get_close_matches(key.lower().replace("_", "-"), keys, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(keys)}"


def _show(value: Any) -> str:
    return "a table" if isinstance(value, dict) else json.dumps(value, default=str, ensure_ascii=False)[:80]
