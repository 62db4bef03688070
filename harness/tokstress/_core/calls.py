"""Describes one call on a subject (`Call`) and its result (`Outcome`) as plain data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tokstress._core.traits import TRAITS, distance

CALL = "__call__"
# A `Call.method` with a colon names an operation, and not a method of the subject. The operations below suit
# any subject. Each kind of subject adds more (see `operations`).
READ = "attribute:read"
"""The operation that reads an attribute. Its one argument is the attribute's name."""
WRITE = "attribute:write"
"""The operation that sets an existing attribute. Its arguments are the name and the value."""
FLOOD = "texts:flood"
"""The operation that calls a method on many new inputs, given the method's name and how many."""
EDIT = "attribute:edit"
"""The operation that edits an attribute in place, given a path such as `model_input_names.append`."""
IGNORED = "result:ignored"
"""The operation that calls the method named by its argument, and drops the result."""
REQUEST = "request:"
"""The prefix of the operation that calls a function in the user's file of requests. Its name follows."""


@dataclass(frozen=True, eq=False)
class Call:
    """The call `subject.method(*args, **options)`, as plain JSON values that a report can replay."""

    method: str
    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Attributes that the caller sets just before the call."""
    leased: bool = False
    """Whether the settings and the call are made inside `tokstress.wrappers.lease`."""
    may_raise: bool = False
    """Whether to keep the call if it raises when made alone. By default such a call counts as unsupported."""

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
    """A line of the subject's code.

    `file` is relative to its import root, so it is the same on any machine.
    """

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
    """The result of a call: the returned value as canonical JSON, or the exception as `Type: message`."""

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
        """Hash the exact text.

        Outcomes that are equal only within the tolerance hash differently, so a set keeps both. That is
        harmless.
        """
        return hash(self.text)

    @property
    def value(self) -> Any:
        return self.text if self.raised else json.loads(self.text, parse_constant=str)


def is_change(call: Call) -> bool:
    """Return whether this calls one of the user's `change_...` functions, which alter the subject."""
    return call.method.startswith(f"{REQUEST}change_")
