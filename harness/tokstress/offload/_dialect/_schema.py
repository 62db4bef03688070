"""This module compiles a JSON schema into a grammar that allows only valid texts, or refuses the schema.

The engine has a schema compiler of its own. But that cannot be told how numbers and keys may be spelt, and it
reads some schemas wrongly, so the engine is given a plain grammar instead. No grammar can keep a key from
repeating: that is left to `_json_guard.py`.
"""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tokstress.offload._dialect._cases import Case, Subschemas, cases_of
from tokstress.offload._dialect._characters import Reading
from tokstress.offload._dialect._digits import either
from tokstress.offload._dialect._document import Subschema
from tokstress.offload._dialect._formats import BASE64, FORMATS
from tokstress.offload._dialect._layout import layout_of
from tokstress.offload._dialect._multiples import multiples
from tokstress.offload._dialect._numbers import Numbers, read
from tokstress.offload._dialect._one_of import Exclusion
from tokstress.offload._dialect._rules import Repeat, Rules, Symbol
from tokstress.offload._dialect._strings import Spelling
from tokstress.offload._grammar import JsonKeys, Language

_MOST_KINDS_OF_KEY = 64
_KEYS_COUNTED = 200


class JsonRule(NamedTuple):
    rule: str
    keys: JsonKeys


def schema_rule(schema: Any) -> JsonRule:
    if isinstance(schema, Mapping) or schema is True:
        schema = json.dumps(schema, allow_nan=False, default=_as_dict)
    if not isinstance(schema, str | bytes):
        raise TypeError(f"expected a JSON schema as a dict or as JSON text, got {schema!r:.80}")
    return _rule(schema)


@functools.lru_cache(maxsize=32)
def _rule(text: str | bytes) -> JsonRule:
    try:
        schema = json.loads(text, parse_float=read, parse_int=read, parse_constant=read)
    except ValueError as error:
        raise ValueError(f"the schema is not JSON: {error}") from None
    if not isinstance(schema, dict) and schema is not True:
        raise TypeError(f"expected a JSON schema as a dict or as JSON text, got {schema!r:.80}")
    try:
        return _Compiler(Subschema(schema)).compile()
    except ValueError as error:
        raise ValueError(f"the schema cannot be used: {error}") from None
    except RecursionError:
        raise ValueError(
            "the schema cannot be used: $ref, allOf or anyOf nest too deep. Flatten it"
        ) from None


def _as_dict(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"a JSON schema cannot hold {value!r:.80}")
    return dict(value)


class _Slot(NamedTuple):
    """The grammar symbols for one listed property of an object, and whether that property is required."""

    symbols: list[Symbol]
    is_required: bool


class _Compiler:
    """A compiler for one schema, which makes a grammar rule for each case that a value can reach."""

    def __init__(self, root: Subschema) -> None:
        self._root, self._rules, self._exclusion = root, Rules(), Exclusion()
        marks, self._spelling = layout_of(root.body.get("x-guidance", {}))
        self._marks = {mark: self._rules.lexeme(source) for mark, source in marks.items()}
        self._names: dict[Subschemas, str] = {}
        """Maps the parts of each case to the name of its rule."""
        self._waiting: list[Case] = []
        self._key_counts: list[int] = []
        self._language = functools.cache(Language)

    def compile(self) -> JsonRule:
        start = self._value((self._root,))
        while self._waiting:
            case = self._waiting.pop()
            for name in case.types:
                self._rules.add(self._names[case.parts], *self._choices(name, case))
        if (rule := self._rules.lark(start)) is None:
            raise ValueError(
                "no value that can be written is valid under it. Look for a type, const, enum, bound or "
                "pattern that contradicts another, and for a required property that has no valid value"
            )
        return JsonRule(rule, JsonKeys(fewest=min(self._key_counts, default=None)))

    def _value(self, subschemas: Subschemas) -> str:
        """Return the name of a rule for the values that satisfy the subschemas, and queue any new cases."""
        names = []
        for case in self._cases(subschemas):
            if case.parts not in self._names:
                self._names[case.parts] = self._rules.rule()
                self._waiting.append(case)
            names.append(self._names[case.parts])
        choices: list[list[Symbol]] = [[name] for name in names]
        return names[0] if len(names) == 1 else self._rules.rule(*choices)

    def _cases(self, subschemas: Subschemas) -> list[Case]:
        cases = cases_of(subschemas)
        for case in cases:
            self._exclusion.check(case)
        return cases

    def _choices(self, name: str, case: Case) -> list[list[Symbol]]:
        match name:
            case "null":
                return [[self._rules.lexeme('"null"')]]
            case "boolean":
                values = case.shared_values(name)
                allowed = [each for each in (True, False) if values is None or each in values]
                return [[self._rules.lexeme(f'"{json.dumps(each)}"')] for each in allowed]
            case "number":
                return self._number(case.numbers())
            case "string":
                source = self._string(case, self._spelling)
                return [[self._rules.lexeme(source)]] if source else []
            case "array":
                return [[self._marks["["], self._array(case)]]
        return [[self._marks["{"], self._object(case)]]

    def _number(self, numbers: Numbers) -> list[list[Symbol]]:
        if numbers.divisors and not numbers.enums:
            return multiples(numbers, self._rules)
        regexes = numbers.listed(numbers.enums[0]) if numbers.enums else numbers.in_range()
        return [[self._rules.lexeme(f"/{either(regexes)}/")]] if regexes else []

    def _string(self, case: Case, spelling: Spelling) -> str | None:
        """Return the source of a lexeme for the case's valid strings, or None if no string is valid."""
        least, most = case.sizes("Length")
        patterns = [part.get("pattern", str) for part in case.having("pattern")]
        for part in case.having("format"):
            if not (known := FORMATS.get(part.get("format", str))):
                advice = f"Remove it, or use a pattern or one of {', '.join(FORMATS)}"
                raise part.refusal(
                    "format", f"is {part.body['format']!r:.80}, which is not supported. {advice}"
                )
            patterns.append(f"^{known.pattern}$")
            if known.longest and (most is None or known.longest < most):
                most = known.longest
        if any(part.body["contentEncoding"] == "base64" for part in case.having("contentEncoding")):
            patterns.append(f"^{BASE64}$")
        if most is not None and least > most:
            return None
        sources = [spelling.matching(each) for each in dict.fromkeys(patterns)]
        if least or most is not None or not sources:
            sources.append(spelling.of_length(least, most))
        source = " & ".join(sources)
        if (values := case.shared_values("string")) is None:
            return None if patterns and self._language(source).is_empty() else source
        if patterns or least or most is not None:
            values = self._among(source, values, spelling)
        return spelling.listed(values) if values else None

    def _among(self, source: str, texts: list[str], spelling: Spelling) -> list[str]:
        spelt = {json.dumps(each, ensure_ascii=not spelling.wide_as_is): each for each in texts}
        return [spelt[each] for each in self._language(source).among(spelt)]

    def _array(self, case: Case) -> str:
        least, most = case.sizes("Items")
        length = case.prefix_length() if most is None else min(most, case.prefix_length())
        rest = self._rest(self._value(case.for_item(length)), length, least, most, self._marks["]"])
        for index in reversed(range(length)):
            item = self._value(case.for_item(index))
            rest = self._rules.rule([*self._comma(index), item, rest])
            if index >= least:
                self._rules.add(rest, [self._marks["]"]])
        return rest

    def _comma(self, count: int) -> list[Symbol]:
        return [self._marks[","]] if count else []

    def _rest(self, member: str, count: int, least: int, most: int | None, closing: str) -> str:
        """Return a rule for the members after the first `count`, and the closing bracket."""
        rest = self._rules.rule()
        if count >= least:
            self._rules.add(rest, [closing])
        fewest, room = max(least - count, 1), None if most is None else most - count
        if room == fewest == 1:
            self._rules.add(rest, [*self._comma(count), member, closing])
        elif room is None or room >= fewest:
            another = self._rules.rule([self._marks[","], member])
            more = Repeat(another, fewest - 1, None if room is None else room - 1)
            self._rules.add(rest, [*self._comma(count), member, more, closing])
        return rest

    def _object(self, case: Case) -> str:
        """Return a rule for an object after its `{`: the listed properties in order, and then any others."""
        required = set(case.required())
        names = list(dict.fromkeys([*case.keys_under("properties"), *case.required()]))
        allowed = set(names)
        if case.having("propertyNames"):
            sources = self._key_sources(case, self._spelling)
            allowed = {name for each in sources for name in self._among(each, names, self._spelling)}
        slots = []
        for name in names:
            key = self._rules.lexeme(self._spelling.listed([name])) if name in allowed else self._rules.rule()
            slots.append(_Slot([key, self._marks[":"], self._value(case.for_key(name))], name in required))
        least, most = case.sizes("Properties")
        extra = self._extra_member(case, names, needed=least - len(required))
        # There is a rule for each slot and each count of members before it. Counts beyond `enough` share a
        # rule.
        enough = max(least, 1) if most is None else most
        start = self._rules.rule()
        by_count = {0: start}
        for slot in slots:
            following: dict[int, str] = {}
            for count, rule in by_count.items():
                steps = [] if slot.is_required else [(count, list[Symbol]())]
                if count != most:
                    steps.append((min(count + 1, enough), [*self._comma(count), *slot.symbols]))
                for reached, symbols in steps:
                    following[reached] = following.get(reached) or self._rules.rule()
                    self._rules.add(rule, [*symbols, following[reached]])
            by_count = following
        for count, rule in by_count.items():
            self._rules.add(rule, [self._rest(extra, count, least, most, self._marks["}"])])
        return start

    def _key_sources(self, case: Case, spelling: Spelling) -> list[str]:
        """Return the sources of the lexemes that `propertyNames` allows. A key must match one of them."""
        cases = self._cases(tuple(part.child("propertyNames") for part in case.having("propertyNames")))
        sources = [self._string(each, spelling) for each in cases if "string" in each.types]
        return [each for each in sources if each]

    def _extra_member(self, case: Case, names: list[str], needed: int) -> str:
        """Return a rule for a member whose key is not in `names`.

        The object may need `needed` such members.
        """
        patterns = case.keys_under("patternProperties")

        def key(matched: dict[str, bool], spelling: Spelling) -> str:
            """Return the source of a lexeme for the keys that match just the patterns marked True.

            A key on which Python and ECMA-262 disagree is left out.
            """
            sources = [f"({' | '.join(f'({each})' for each in self._key_sources(case, spelling))})"]
            for pattern, is_matched in matched.items():
                if is_matched:
                    sources.append(spelling.matching(pattern))
                else:
                    sources.append(f"~{Spelling().matching(pattern, Reading.POSSIBLE)}")
            if names:
                sources.append(f"~{Spelling().listed(names)}")
            return " & ".join(sources)

        member, spellings = self._rules.rule(), self._spelling.unmixed()
        if not self._key_sources(case, spellings[0]):
            return member
        kinds = self._kinds_of_key(patterns, lambda matched: key(matched, spellings[0]))
        scarce = []
        for matched in kinds:
            found = {pattern for pattern, is_matched in matched.items() if is_matched}
            subschemas = case.for_member(None, found, found)
            if not cases_of(subschemas):
                continue
            if patterns or case.having("propertyNames"):
                count = self._language(key(matched, spellings[0])).count(up_to=max(needed, _KEYS_COUNTED))
                if count < max(needed, 1):
                    scarce.append(count)
                    continue
                self._key_counts.append(count)
            value = self._value(subschemas)
            for spelling in spellings:
                self._rules.add(member, [self._rules.lexeme(key(matched, spelling)), self._marks[":"], value])
        if any(scarce) and len(scarce) == len(kinds):
            raise case.having("minProperties")[0].refusal(
                "minProperties", "is above the number of keys that a pattern allows. List them in properties"
            )
        return member

    def _kinds_of_key(
        self, patterns: list[str], key: Callable[[dict[str, bool]], str]
    ) -> list[dict[str, bool]]:
        """Return each combination of matching and not matching the patterns that some key can have."""
        kinds: list[dict[str, bool]] = [{}]
        for pattern in patterns:
            both = [{**kind, pattern: is_matched} for kind in kinds for is_matched in (True, False)]
            kinds = [each for each in both if not self._language(key(each)).is_empty()]
            if len(kinds) > _MOST_KINDS_OF_KEY:
                raise ValueError("too many patternProperties can match one key. Anchor them with ^ and $")
        return kinds
