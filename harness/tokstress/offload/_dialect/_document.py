"""This module models a JSON schema's subschemas, with their drafts and base URIs, and resolves `$ref`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

_DRAFT = re.compile(r"https?://json-schema\.org/(?:draft-0(\d)|draft/(2019)-09)/")
_NEWEST = 2020
_ROOT_URI = "https://schema.invalid/"
"""A made-up base against which relative URIs are resolved. Nothing is ever fetched."""
_BY_NAME = {"properties", "patternProperties", "definitions", "$defs"}
"""The keywords whose value maps names to schemas."""
_IN_PLACE = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contains"),
    *("items", "prefixItems", "additionalItems", "additionalProperties", "propertyNames"),
}
"""The keywords whose value is a schema or a list of schemas."""
_SINCE = {
    "$defs": 2019,
    "prefixItems": 2020,
    "if": 7,
    "then": 7,
    "else": 7,
    "contains": 6,
    "propertyNames": 6,
}
_KINDS = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "true or false",
    int | Decimal: "a number",
}


class _Index(NamedTuple):
    """Facts about a whole schema document: its subschemas by URI, and the oldest draft that it uses."""

    named: dict[str, list["Subschema"]]
    oldest_draft: int


class Subschema:
    """One schema within a schema document.

    Each place has exactly one instance, so they compare by identity.
    """

    def __init__(self, body: Any, parent: "Subschema | None" = None, keys: tuple[Any, ...] = ()) -> None:
        self.root: Subschema = parent.root if parent else self
        self.path: str = "/".join([parent.path, *map(str, keys)]) if parent else "#"
        if not isinstance(body, dict | bool):
            raise self.refusal("a schema", f"must be an object, true or false, and is {body!r:.80}")
        if isinstance(body, bool):
            body = {} if body else {"type": []}  # `true` allows anything, and `false` nothing.
        self.body: dict[str, Any] = body
        self._children: dict[tuple[Any, ...], Subschema] = {}
        self._index: _Index | None = None
        self.draft: int = self._draft(parent)
        self.is_standard: bool = not parent or (parent.is_standard and parent._holds_schema_at(keys))
        """Whether the draft expects a schema at this place.

        Elsewhere, validators disagree on what `$id` does.
        """
        self.base: str | None = parent.base if parent else _ROOT_URI
        self.names: list[str] = [] if parent else [_ROOT_URI]
        """The URIs by which a `$ref` can name this subschema."""
        self._identify()

    def refusal(self, keyword: str, reason: str) -> ValueError:
        """Return the error for a keyword of this subschema that cannot be used."""
        return ValueError(f"{keyword} at {self.path:.200} {reason}")

    def get(self, keyword: str, kind: Any, default: Any = None) -> Any:
        if keyword not in self.body:
            return default
        value = self.body[keyword]
        if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
            raise self.refusal(keyword, f"must be {_KINDS[kind]}, and is {value!r:.80}")
        return value

    def child(self, *keys: Any) -> "Subschema":
        if keys not in self._children:
            body: Any = self.body
            for key in keys:
                body = body[key]
            self._children[keys] = Subschema(body, self, keys)
        return self._children[keys]

    def stand_in(self, name: str, body: dict[str, Any]) -> "Subschema":
        """Return a generated child schema, whose `body` restates one of this schema's keywords."""
        if (None, name) not in self._children:
            self._children[None, name] = Subschema(body, self, (name,))
        return self._children[None, name]

    def target(self) -> "Subschema":
        """Return the subschema that this subschema's `$ref` names."""
        reference = self.get("$ref", str)
        if self.base is None:
            raise self.refusal("$ref", "is under an $id that its draft does not expect there. Remove the $id")
        address, _, fragment = reference.partition("#")
        uri, fragment = _joined(self.base, address), unquote(fragment)
        is_pointer = fragment[:1] in ("", "/")
        found = self._root_index().named.get(uri if is_pointer else f"{uri}#{fragment}", [])
        if len(found) > 1:
            raise self.refusal("$ref", f"names {len(found)} schemas with one $id or anchor. Make each unique")
        keys = [each.replace("~1", "/").replace("~0", "~") for each in fragment.split("/")[1:]]
        if not found or not (target := found[0]._follow_pointer(keys) if is_pointer else found[0]):
            raise self.refusal(
                "$ref", f"names {reference!r:.80}, which is not in the schema. Put it in $defs"
            )
        return target

    def oldest_draft(self) -> int:
        """Return the oldest draft in the whole document.

        One that mixes drafts is held to what is safe in all.
        """
        return self._root_index().oldest_draft

    def _root_index(self) -> "_Index":
        if self.root._index is None:
            subschemas, named = list(self.root._descendants()), defaultdict(list)
            for each in subschemas:
                for name in set(each.names):
                    named[name].append(each)
            self.root._index = _Index(named, min(each.draft for each in subschemas))
        return self.root._index

    def _draft(self, parent: "Subschema | None") -> int:
        if (uri := self.get("$schema", str)) is None:
            return parent.draft if parent else _NEWEST
        draft = int(found[1] or found[2]) if (found := _DRAFT.match(uri)) else _NEWEST
        if draft < 4:
            raise self.refusal("$schema", f"names draft {draft}. Use draft 4 or a later one")
        return draft

    def _identify(self) -> None:
        """Work out this subschema's base URI and names from its `$id` and anchors."""
        identifier = self.body.get("id" if self.draft == 4 else "$id")
        # Up to draft 7, nothing beside `$ref` counts.
        if not isinstance(identifier, str) or (self.draft <= 7 and "$ref" in self.body):
            identifier = ""
        address, _, fragment = identifier.partition("#")
        if self.base is None or not self.is_standard:
            self.base = None if address else self.base
            return
        if address:
            self.base = _joined(self.base, address)
            self.names.append(self.base)
        anchors = (
            [fragment] if self.draft <= 7 else [self.body.get("$anchor"), self.body.get("$dynamicAnchor")]
        )
        self.names += [f"{self.base}#{each}" for each in anchors if each]

    def _holds_schema_at(self, keys: tuple[Any, ...]) -> bool:
        keyword = keys[0]
        if keyword not in _BY_NAME | _IN_PLACE or self.draft < _SINCE.get(keyword, 0):
            return False
        return len(keys) == (2 if keyword in _BY_NAME or isinstance(self.body[keyword], list) else 1)

    def _descendants(self) -> Iterator["Subschema"]:
        found = [self]
        for each in found:
            yield each
            for keyword, value in each.body.items():
                if keyword in _BY_NAME and isinstance(value, dict):
                    found += [each.child(keyword, k) for k, v in value.items() if isinstance(v, dict)]
                elif keyword in _IN_PLACE and isinstance(value, list):
                    found += [each.child(keyword, i) for i, v in enumerate(value) if isinstance(v, dict)]
                elif keyword in _IN_PLACE and isinstance(value, dict):
                    found.append(each.child(keyword))

    def _follow_pointer(self, pointer: list[str]) -> "Subschema | None":
        schema, body, is_past_an_id = self, self.body, False
        keys: tuple[Any, ...] = ()
        for segment in pointer:
            is_past_an_id |= bool(keys) and isinstance(body, dict) and isinstance(body.get("$id"), str)
            key: Any = int(segment) if isinstance(body, list) and segment.isdecimal() else segment
            try:
                body, keys = body[key], (*keys, key)
            except (LookupError, TypeError):
                return None
            if schema._holds_schema_at(keys):
                schema, keys = schema.child(*keys), ()
        found = schema.child(*keys) if keys else schema
        if is_past_an_id:
            found.base = None
        return found


def _joined(base: str, address: str) -> str:
    return urljoin(base, address) if address else base
