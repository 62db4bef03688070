"""The JSON Schema of a stored report. After a change to the dataclasses, run this module to remake it."""

import json
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tokstress._core.report import FORMAT, Report
from tokstress._run.reports import plans
from tokstress._run.reports.storage import POOLED

PATH = Path(__file__).parents[2] / "report.schema.json"
_TOP_LEVEL_FIELDS = ("format", "verdict", "complete", "seed", "seconds", "environment")


def schema() -> dict[str, Any]:
    one = _bare(TypeAdapter(Report).json_schema())
    types, fields = one.pop("$defs"), one["properties"]
    del fields["path"]
    any_plan: Any = reduce(or_, plans.OURS)
    of_plans = _bare(TypeAdapter[Any](any_plan).json_schema())
    ours = {"enum": [vars(each)["type"] for each in plans.OURS]}
    plugged = {"type": "object", "properties": {"type": {"not": ours}}}
    types |= of_plans["$defs"]
    types["Finding"]["properties"]["plan"] = {"anyOf": [*of_plans["anyOf"], plugged, {"type": "null"}]}
    fields["format"] = {"const": FORMAT}
    one["required"].insert(0, "format")
    part = {
        "type": "object",
        "properties": {name: each for name, each in fields.items() if name not in POOLED},
        "required": [name for name in one["required"] if name not in POOLED],
    }
    numbered = {"properties": {"part": {"type": "integer", "minimum": 0}}, "required": ["part"]}
    pooled = {
        name: {"type": "array", "items": {"allOf": [fields[name]["items"], numbered]}} for name in POOLED
    }
    parts = {"parts": {"type": "array", "items": part, "minItems": 1}}
    properties = {name: fields[name] for name in _TOP_LEVEL_FIELDS} | parts | pooled
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A tokstress report, format {FORMAT}",
        "if": {"required": ["parts"]},
        "then": {"type": "object", "properties": properties, "required": list(properties)},
        "else": one,
        "$defs": types,
    }


def _bare(value: Any, *, names: bool = False) -> Any:
    """Remove the keys that constrain nothing, since they change with docstrings and pydantic's version."""
    if isinstance(value, list):
        return [_bare(each) for each in value]
    if not isinstance(value, dict):
        return value
    idle = ["title", "description", "default"]
    if "const" in value:
        idle += ["enum", "type"]
    return {
        key: _bare(each, names=not names and key in ("properties", "$defs"))
        for key, each in value.items()
        if names or not (key in idle or (key == "additionalProperties" and each is True))
    }


if __name__ == "__main__":
    PATH.write_text(json.dumps(schema(), indent=1) + "\n")
