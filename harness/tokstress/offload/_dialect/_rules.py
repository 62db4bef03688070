"""This module holds a context-free grammar as plain data, and writes it in the engine's Lark syntax."""

from collections import defaultdict
from typing import NamedTuple

_MOST_RULES = 100_000
_MOST_LEXEMES = 16


class Repeat(NamedTuple):
    """A symbol that occurs from `least` to `most` times. If `most` is None, there is no upper limit."""

    name: str
    least: int
    most: int | None


Symbol = str | Repeat


class Rules:
    """A grammar under construction.

    Its methods add a lexeme or a rule, and return the name that it was given.
    """

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        """Maps the source of each lexeme and embedded grammar to its name. Each of them matches some text."""
        self._choices: dict[str, list[list[Symbol]]] = {}

    def lexeme(self, source: str) -> str:
        return self._names.setdefault(source, f"T{len(self._names)}")

    def embedded(self, source: str) -> str:
        return self._names.setdefault(source, f"e{len(self._names)}")

    def rule(self, *choices: list[Symbol]) -> str:
        """Add a rule, and return its name. More choices can be added later, so a rule can refer to itself."""
        if len(self._choices) >= _MOST_RULES:
            raise ValueError("it is too large. Use fewer properties, or fewer anyOf for one value")
        name = f"r{len(self._choices)}"
        self._choices[name] = list(choices)
        return name

    def add(self, name: str, *choices: list[Symbol]) -> None:
        self._choices[name] += choices

    def lark(self, start: str) -> str | None:
        """Return the grammar's text that follows `start:`, or None if the grammar matches no text.

        A choice that no text can finish is left out, because the engine would let a model walk into it.
        """
        alive = self._productive()
        if start not in alive:
            return None
        sources = {name: source for source, name in self._names.items()}
        lines, reached, seen = [start], [start], {start}
        for name in reached:
            if name in sources:
                lines.append(f"{name}: {sources[name]}")
                continue
            whole = [each for each in self._choices[name] if _needed(each) <= alive]
            choices = [[symbol for symbol in each if _name(symbol) in alive] for each in whole]
            if len(choices) > _MOST_LEXEMES:
                choices = self._with_one_lexeme(choices, sources)
            lines.append(f"{name}: {' | '.join(' '.join(map(_written, each)) for each in choices)}")
            for used in (_name(symbol) for each in choices for symbol in each):
                if used not in seen:
                    seen.add(used)
                    reached.append(used)
        return "\n".join(lines)

    def _with_one_lexeme(self, choices: list[list[Symbol]], sources: dict[str, str]) -> list[list[Symbol]]:
        """Merge the choices that are a single lexeme, because the parser limits how many choices are open."""
        lexemes, others = [], []
        for choice in choices:
            inner = choice
            while len(inner) == 1 and len(only := self._choices.get(_name(inner[0]), [])) == 1:
                inner = only[0]
            if len(inner) == 1 and isinstance(inner[0], str) and inner[0].startswith("T"):
                lexemes.append(f"({sources[inner[0]]})")
            else:
                others.append(choice)
        if not lexemes:
            return choices
        name = self.lexeme(source := " | ".join(lexemes))
        sources[name] = source
        return [*others, [name]]

    def _productive(self) -> set[str]:
        """Return the names of the symbols that match at least one text."""
        waiting: dict[str, list[tuple[str, set[str]]]] = defaultdict(list)
        for name, choices in self._choices.items():
            for missing in map(_needed, choices):
                for each in missing:
                    waiting[each].append((name, missing))
        found = list(self._names.values())
        alive = set(found)
        for each in found:
            for name, missing in waiting[each]:
                missing.remove(each)
                if not missing and name not in alive:
                    alive.add(name)
                    found.append(name)
        return alive


def _name(symbol: Symbol) -> str:
    return symbol if isinstance(symbol, str) else symbol.name


def _needed(choice: list[Symbol]) -> set[str]:
    return {_name(each) for each in choice if isinstance(each, str) or each.least}


def _written(symbol: Symbol) -> str:
    if isinstance(symbol, str):
        return symbol
    return f"{symbol.name}{{{symbol.least},{'' if symbol.most is None else symbol.most}}}"
