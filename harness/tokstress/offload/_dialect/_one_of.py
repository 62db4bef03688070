"""This module proves that the branches of a `oneOf` exclude each other, so that it can act as an `anyOf`."""

from decimal import Decimal
from typing import Any

from tokstress.offload._dialect._cases import Case, Subschemas, cases_of
from tokstress.offload._dialect._document import Subschema

_Tags = dict[str | None, set[Any]]
"""Maps each required property to the constants that it may be. The key None stands for the value itself."""
_DEPTH = 4
"""How many levels of required properties the proof looks into."""


class Exclusion:
    """A checker that refuses a `oneOf` unless it can prove that no value matches two of its branches.

    It caches its work, so each schema needs its own.
    """

    def __init__(self) -> None:
        self._cases: dict[Subschemas, list[Case]] = {}
        self._known: dict[tuple[Subschemas, int], bool] = {}
        self._branches: dict[Subschema, list[tuple[int, Case, _Tags]]] = {}

    def check(self, case: Case) -> None:
        """Raise `ValueError` if a value of this case might match a second branch of one of its `oneOf`s."""
        for schema, taken in case.one_ofs:
            tags = self._tags(case)
            for other, rival, theirs in self._branches_of(schema):
                # This runs for every pair of branches, so the quick proof by differing constants is tried
                # first.
                if other == taken or any(tags[key].isdisjoint(theirs[key]) for key in tags if key in theirs):
                    continue
                if self._may_hold(case & rival, _DEPTH):
                    raise schema.refusal(
                        "oneOf",
                        f"has branches {taken} and {other}, and one value may match both. Use anyOf, or give "
                        "each its own type, or make them objects with a required property that is a const",
                    )

    def _branches_of(self, schema: Subschema) -> list[tuple[int, Case, _Tags]]:
        if schema not in self._branches:
            self._branches[schema] = [
                (number, case, self._tags(case))
                for number in range(len(schema.body["oneOf"]))
                for case in self._cases_of((schema.child("oneOf", number),))
            ]
        return self._branches[schema]

    def _tags(self, case: Case) -> _Tags:
        places: dict[str | None, list[Case]] = {None: [case]}
        if case.types == ["object"]:
            places |= {key: self._cases_of(case.for_key(key, beyond_doubt=True)) for key in case.required()}
        return {
            key: {
                _as_compared(value) for each in cases for name in each.types for value in each.enums(name)[0]
            }
            for key, cases in places.items()
            if all(each.having("enum") and not {"array", "object"} & set(each.types) for each in cases)
        }

    def _cases_of(self, subschemas: Subschemas) -> list[Case]:
        if subschemas not in self._cases:
            self._cases[subschemas] = cases_of(subschemas, beyond_doubt=True)
        return self._cases[subschemas]

    def _may_hold(self, case: Case, depth: int) -> bool:
        """Return False if no validator would accept any value under this case, and True if one might."""
        return any(self._may_be(name, case, depth) for name in case.types)

    def _may_be(self, name: str, case: Case, depth: int) -> bool:
        if name == "number":
            return case.numbers().may_exist()
        if name in ("null", "boolean"):
            return case.shared_values(name) != []
        least, most = case.sizes({"string": "Length", "array": "Items", "object": "Properties"}[name])
        if most is not None and least > most:
            return False
        if name == "string":
            return case.shared_values(name) != []
        if name == "array" or not depth:
            return True
        members = [case.for_key(each, beyond_doubt=True) for each in case.required()]
        return all(self._may_have_value(each, depth - 1) for each in members)

    def _may_have_value(self, subschemas: Subschemas, depth: int) -> bool:
        if (subschemas, depth) not in self._known:
            cases = self._cases_of(subschemas)
            self._known[subschemas, depth] = any(self._may_hold(each, depth) for each in cases)
        return self._known[subschemas, depth]


def _as_compared(value: Any) -> Any:
    """Turn a number into a float, so that numbers which some parser reads as equal compare as equal."""
    return float(value) if isinstance(value, int | Decimal) else value
