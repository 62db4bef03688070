"""One call on a subject, and what came of it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tokstress._core.traits import TRAITS, distance

CALL = "__call__"
# A `Call.method` with a colon is no method of the subject. These are the general ones, and each kind of
# subject adds its own (see `operations`).
READ = "attribute:read"
"""This reads the attribute that the one argument names."""
WRITE = "attribute:write"
"""This sets an existing attribute, given its name and the value."""
FLOOD = "texts:flood"
"""Given a method's name and a number, this calls the method on that many new inputs. It returns nothing."""
EDIT = "attribute:edit"
"""Given a path such as `model_input_names.append` and its arguments, this edits an attribute in place."""
IGNORED = "result:ignored"
"""This calls the method that its argument names, with the options, and drops the result."""
REQUEST = "request:"
"""This prefix is followed by the name of a function in the user's file of requests."""


@dataclass(frozen=True, eq=False)
class Call:
    """`subject.method(*args, **options)`. Every value is plain JSON, so that a report can replay it."""

    method: str
    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Attributes that the caller sets just before the call."""
    leased: bool = False
    """Set and call inside `tokstress.wrappers.lease`."""
    may_raise: bool = False
    """Keep the call even if it raises when alone. Otherwise that means the subject does not offer it."""

    def __post_init__(self) -> None:
        try:
            _ = self.key
        except (TypeError, ValueError) as error:
            raise TypeError(f"the arguments of a Call must be plain JSON values: {error}") from None

    @cached_property
    def key(self) -> str:
        parts = [self.method, self.args, self.options, self.settings, self.leased]
        return json.dumps(parts, sort_keys=True, allow_nan=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Place:
    """A line of the subject's code. `file` is relative to its import root, so it holds on any machine."""

    file: str
    line: int
    function: str

    @property
    def is_ours(self) -> bool:
        return self.file.startswith("tokstress/")

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, eq=False)
class Outcome:
    """The whole result of a call as canonical JSON, or `Type: message` of what it raised."""

    text: str
    raised: bool = False
    place: Place | None = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Outcome) or self.raised != other.raised:
            return False
        if self.text == other.text or self.raised or not (tolerance := TRAITS.get().tolerance):
            return self.text == other.text
        return distance(self.value, other.value) <= tolerance

    def __hash__(self) -> int:
        """Outcomes that are only near each other stay apart in a set, which costs nothing but room."""
        return hash(self.text)

    @property
    def value(self) -> Any:
        return self.text if self.raised else json.loads(self.text, parse_constant=str)


def is_change(call: Call) -> bool:
    """Whether it is one of the user's `change_...` functions, which change the subject on purpose."""
    return call.method.startswith(f"{REQUEST}change_")
