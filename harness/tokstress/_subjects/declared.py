"""Reads a call that a user declares, such as `wrapper.count_tokens(text)`. Nothing in it is run as code."""

import ast
from collections.abc import Container, Mapping
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.errors import UsageError, unknown

NAMES = ("text", "other_text", "texts", "messages", "ids", "tokens")
"""The variable names that a declared call may use. Each is replaced by a value that suits the subject."""


def methods_of(source: str) -> list[str]:
    """Return both methods that a declared `a.b(text)` may mean: `a` is an attribute, or the subject."""
    method = call_of(source, dict.fromkeys(NAMES)).method
    return [ast.unparse(_parsed(source).func), method]


def _parsed(source: str) -> Any:
    try:
        return ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None


def call_of(source: str, values: Mapping[str, Any], methods: Container[str] = ()) -> Call:
    """Parse a declared call, and replace the variable names in it by `values`."""
    match node := _parsed(source):
        case ast.Call(func=function) if all(map(str.isidentifier, ast.unparse(function).split("."))):
            path = ast.unparse(function)
            method = path.partition(".")[2] or path
            method = path if path in methods and method not in methods else method
            try:
                options = {each.arg or "": _value(each.value, values) for each in node.keywords}
                if "" not in options:
                    return Call(method, tuple(_value(each, values) for each in node.args), options)
            except UsageError as error:
                raise UsageError(f"in {source!r}: {error}") from None
            except (TypeError, ValueError):
                pass
            raise UsageError(f"the arguments in {source!r} must be JSON-like literals, or {', '.join(NAMES)}")
    raise UsageError(f"{source!r} is not a call of one method, such as count_tokens(text)")


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        if node.id not in values:
            raise unknown("name", node.id, values)
        return values[node.id]
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(each, values) for each in node.elts]
    if isinstance(node, ast.Dict):
        names = [key and ast.literal_eval(key) for key in node.keys]
        if not all(isinstance(name, str) for name in names):  # a stored plan would give them back as strings
            raise TypeError
        return {name: _value(each, values) for name, each in zip(names, node.values, strict=True)}
    return ast.literal_eval(node)
