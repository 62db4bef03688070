"""Packs arguments that JSON cannot hold, such as an image or a dataclass, so that a report can store them."""

import base64
import json
import pickle
import re
from contextlib import suppress
from typing import Any

MARK = "<value>"
_STRING = re.compile(r"'(?:[^'\\]|\\.)*'")
_LONGEST_STRING = 28
_LONGEST_REPR = 300


def packed(value: Any) -> Any:
    """Return a JSON value unchanged, and pickle any other. Errors from pickling are passed on."""
    with suppress(TypeError, ValueError):
        if repr(json.loads(json.dumps(value, allow_nan=False))) == repr(value):
            return value
    return {MARK: _brief(value), "pickle": base64.b64encode(pickle.dumps(value, 4)).decode()}


def _brief(value: Any) -> str:
    """Return the value's repr with long strings shortened, so that all of a record's fields fit."""

    def cut(string: re.Match[str]) -> str:
        return string[0] if len(string[0]) <= _LONGEST_STRING else f"{string[0][: _LONGEST_STRING - 4]}...'"

    return _STRING.sub(cut, repr(value))[:_LONGEST_REPR]


def image(height: int, width: int, seed: int) -> dict[str, Any]:
    """Return a packed image of random pixels. The pixels are generated only when it is unpacked."""
    return {MARK: f"<{height} by {width} random pixels, seed {seed}>", "image": [height, width, seed]}


def is_packed(value: Any) -> bool:
    return type(value) is dict and MARK in value


def unpacked(value: Any) -> Any:
    """Return the original of a packed value. Any other value is returned as it is."""
    if not is_packed(value):
        return value
    if "pickle" in value:
        return pickle.loads(base64.b64decode(value["pickle"]))
    import numpy

    height, width, seed = value["image"]
    return numpy.random.default_rng(seed).integers(0, 256, (height, width, 3), numpy.uint8)
