"""Turns a call's result into text, such that two texts are equal when the two results are."""

import dataclasses
import json
import math
import re
import traceback
import zlib
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from typing import Any

from tokstress._core.calls import Outcome, Place
from tokstress._tracing.frames import subject_file

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LARGE_DICT = 200
_LARGE_TENSOR = 1 << 17
_CHUNK = 1 << 10
_ENCODING_FIELDS = ("ids", "type_ids", "tokens", "offsets", "attention_mask", "special_tokens_mask")


@dataclasses.dataclass(frozen=True)
class Raised:
    """Stands in for the result of a call that raised."""

    error: BaseException


def outcome_of(result: Any) -> Outcome:
    if isinstance(result, Raised):
        return _raised(result.error)
    if type(result) is dict and len(result) > _LARGE_DICT and set(map(type, result.values())) <= {int, str}:
        # A vocabulary is stored as a checksum. Python's `hash` would differ from one process to the next.
        entries = (f"{key!r}{value}".encode() for key, value in result.items())
        result = {"entries": len(result), "hash": sum(map(zlib.crc32, entries))}
    try:
        return Outcome(_encode(result))
    except (TypeError, ValueError, RecursionError):  # keys that JSON lacks, or a cycle
        return Outcome(_encode(_opaque(result)))


def _raised(error: BaseException) -> Outcome:
    places = [
        Place(file, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (file := subject_file(frame.f_code.co_filename))
    ]
    text = _ADDRESS.sub("", f"{type(error).__name__}: {error}").encode(errors="backslashreplace").decode()
    return Outcome(text, raised=True, place=places[-1] if places else None)


def _opaque(value: Any) -> dict[str, str]:
    return {"<object>": _ADDRESS.sub("", repr(value))}


def _field(encoding: Any, name: str) -> Any:
    try:
        return getattr(encoding, name)
    except (AttributeError, NotImplementedError):  # another library's encoding may have only the ids
        return None


def _summary(tensor: Any) -> list[Any]:
    """Summarise a large tensor chunk by chunk. Floats stay floats, so that a tolerance can still apply."""
    flat = tensor.reshape(-1)
    if hasattr(flat, "detach"):
        flat = (flat.float() if flat.is_floating_point() else flat).detach().cpu().numpy()
    runs = [flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK)]
    if flat.dtype.kind != "f":
        return [zlib.crc32(each.tobytes()) for each in runs]
    return [float(value) for each in runs for value in (each[0], each.mean(), each.min(), each.max())]


def _plain(value: Any) -> Any:
    """Convert a value that JSON cannot encode into lists and dicts that it can."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist") and hasattr(value, "dtype"):
        kind = f"{type(value).__name__} {value.dtype} {list(value.shape)}"
        is_large = math.prod(value.shape) > _LARGE_TENSOR
        return {"<tensor>": kind, "values": _summary(value) if is_large else value.tolist()}
    if hasattr(value, "ids") and (hasattr(value, "overflowing") or type(value).__name__ == "Encoding"):
        return {name: _field(value, name) for name in (*_ENCODING_FIELDS, "overflowing")}
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, Sequence):
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare
        }
    if isinstance(value, Enum) or callable(value) or hasattr(value, "encode"):
        return _opaque(value)
    slots = [name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ())]
    fields = {name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)}
    return fields | getattr(value, "__dict__", {}) or _opaque(value)


_encode = json.JSONEncoder(default=_plain, sort_keys=True, separators=(",", ":")).encode
