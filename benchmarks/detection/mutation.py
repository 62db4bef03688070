"""Makes mutants of a source file: every place where one of a few rules applies, one at a time."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LOCK = re.compile(r"(lock|_changing)$")
_INVALIDATES = {"restore", "mend", "follow", "start_afresh", "clear", "register_at_fork"}
_COPIES = {"copy", "deepcopy", "deep_copy", "clone"}
_Edit = tuple[ast.AST, Any]
"""The part that names the mutant, and what takes the place of the whole node."""


@dataclass(frozen=True)
class Mutant:
    file: str
    function: str
    rule: str
    code: str
    source: str
    site: int
    """Tells it from the file's other places, as `instrumented` does."""

    def __str__(self) -> str:
        return f"{self.file} {self.function}: {self.rule}: {self.code}"


def _drop_a_lock(node: Any) -> Iterator[_Edit]:
    for item in node.items if isinstance(node, ast.With) else ():
        if _LOCK.search(ast.unparse(item)):
            others = [each for each in node.items if each is not item]
            yield item, [ast.With(others, node.body)] if others else node.body


def _return_early(node: Any) -> Iterator[_Edit]:
    """What was to follow the work comes before it."""
    if isinstance(node, ast.Try) and node.finalbody:
        work = [ast.Try(node.body, node.handlers, node.orelse, [])] if node.handlers else node.body
        yield node.finalbody[0], [*node.finalbody, *work]
    for item in node.items if isinstance(node, ast.With) else ():
        if re.search(r"(_slot|leased?)\(", ast.unparse(item)):
            others = [each for each in node.items if each is not item]
            work = [ast.With(others, node.body)] if others else node.body
            yield item, [ast.With([item], [ast.Pass()]), *work]


def _skip_an_invalidation(node: Any) -> Iterator[_Edit]:
    """A call that resets something, or an attribute that is emptied."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        if ast.unparse(node.value.func).rpartition(".")[2] in _INVALIDATES:
            yield node, [ast.Pass()]
    elif isinstance(node, ast.Assign):
        [target], value = node.targets[:1], node.value
        is_several = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
        pairs = list(zip(target.elts, value.elts, strict=True)) if is_several else [(target, value)]
        for name, new in pairs:
            if isinstance(name, ast.Attribute) and ast.unparse(new) in ("None", "{}"):
                kept = [ast.Assign([n], v) for n, v in pairs if n is not name]
                yield ast.Assign([name], new, lineno=0), kept or [ast.Pass()]


def _share_a_copy(node: Any) -> Iterator[_Edit]:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _COPIES:
        yield node, node.args[0] if ast.unparse(node.func.value) == "copy" else node.func.value


RULES: dict[str, Callable[[Any], Iterator[_Edit]]] = {
    "drop a lock": _drop_a_lock,
    "return early": _return_early,
    "skip an invalidation": _skip_an_invalidation,
    "share a copy": _share_a_copy,
}


def _nodes(node: ast.AST, scope: tuple[str, ...] = ()) -> Iterator[tuple[ast.AST, str]]:
    for child in ast.iter_child_nodes(node):
        named = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        yield child, ".".join(scope[-2:]) or "<module>"
        yield from _nodes(child, (*scope, child.name) if named else scope)


class _Swap(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: Any) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> Any:
        return self._new if node is self._old else self.generic_visit(node)


def mutants_of(file: str, source: str) -> Iterator[Mutant]:
    seen: Counter[tuple[str, str, str]] = Counter()
    for index, (node, function) in enumerate(_nodes(ast.parse(source))):
        for rule, edits in RULES.items():
            # What a constructor sets is no invalidation.
            if edits is _skip_an_invalidation and function.endswith("__init__"):
                continue
            for number, _ in enumerate(edits(node)):
                twin = list(_nodes(tree := ast.parse(source)))[index][0]
                part, new = list(edits(twin))[number]
                seen[key := (function, rule, code := ast.unparse(part))] += 1
                mutated = ast.unparse(ast.fix_missing_locations(_Swap(twin, new).visit(tree)))
                name = code + f" ({seen[key]})" * (seen[key] > 1)
                yield Mutant(file, function, rule, name, mutated, index)


def instrumented(file: str, source: str, folder: Path) -> str:
    """The source, made to leave a file in `folder` whenever it comes to a place that has a mutant."""
    tree = ast.parse(source)
    nodes = [node for node, _ in _nodes(tree)]
    for site in {each.site for each in mutants_of(file, source)}:
        mark = ast.parse(f"open({str(folder / mark_of(file, site))!r}, 'w').close()", mode="eval").body
        node = nodes[site]
        new = ast.BoolOp(ast.Or(), [mark, node]) if isinstance(node, ast.expr) else [ast.Expr(mark), node]
        tree = _Swap(node, new).visit(tree)
    return ast.unparse(ast.fix_missing_locations(tree))


def mark_of(file: str, site: int) -> str:
    return f"{file.replace('/', '.')}.{site}"
