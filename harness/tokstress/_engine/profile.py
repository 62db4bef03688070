"""Looks at a subject, without calling it, to learn what it offers."""

import inspect
import re
import sys
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, Literal

from tokstress._data.calls import CALL, DECODE, DECODE_STREAM
from tokstress._data.subject import Method, Parameter, Profile
from tokstress._engine import supply
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.frames import is_wrapper_code
from tokstress._engine.graph import ATOMS, parts, walk
from tokstress._engine.invoke import backend_of, held_tokenizer, is_coroutine, resolve, tokenizer_of
from tokstress._engine.state import Watch, next_id
from tokstress._engine.wrapped import wrapped_by
from tokstress.wrappers._proxy import pool_of

_ATTRIBUTES = ("truncation_side", "padding_side", "src_lang", "tgt_lang")
_BOOKKEEPING = ("deprecation_warnings", "cache")
_MOST_SPECIAL_TOKENS = 6
_MOST_LOOKED_AT = 2000
_WIDTH = re.compile(r"\.\w*(vocab(_?size|_?len)?|width)$", re.IGNORECASE)


def describe(build: Build, emit: Emit, known: Iterable[str]) -> None:
    """Emit the profile. `known` names the methods to look for even where `dir()` does not show them."""
    emit(_profile(build(), known))


def _profile(subject: Any, known: Iterable[str]) -> Profile:
    tokenizer = tokenizer_of(subject)
    listed = {name for name in dir(subject) if not name.startswith("_")}
    methods = {}
    for name in sorted({*known, *listed, CALL} - {DECODE_STREAM}):
        if isinstance(inspect.getattr_static(subject, name, None), property):
            continue
        function = _quietly(resolve, subject, name)
        if callable(function):
            methods[name] = Method(name in listed, is_coroutine(subject, name), _own_parameters(function))
    if _quietly(backend_of, subject) is not None:
        methods[DECODE_STREAM] = Method(listed=False)
    positional = supply.positional(subject) if supply.factory else None
    if positional is not None:
        methods[DECODE] = Method(listed=False)
    attributes = {name: _quietly(getattr, tokenizer, name) for name in _ATTRIBUTES}
    return Profile(
        kind=_kind(subject),
        type_name=type(subject).__name__,
        methods=methods,
        attributes={name: value for name, value in attributes.items() if isinstance(value, str)},
        public_names=_public_names(wrapped_by(tokenizer)),
        special_tokens=_special_tokens(subject, tokenizer),
        own_settings=tuple(
            step[1:] for step, value in parts(subject) if step[1:2].isalpha() and type(value) in ATOMS
        ),
        parameters=tuple(map(_parameter, positional or ())),
        widths=() if positional is None else _widths(subject),
        leasable=pool_of(tokenizer) is not None,
        torch_loaded="torch" in sys.modules,
    )


def _public_names(tokenizer: Any) -> tuple[str, ...]:
    kinds = getattr(type(tokenizer), "SPECIAL_TOKENS_ATTRIBUTES", ())
    names = [*dir(tokenizer), *kinds, *(f"{kind}_id" for kind in kinds)] if tokenizer is not None else []
    return tuple(name for name in dict.fromkeys(names) if name[0] != "_" and name not in _BOOKKEEPING)


def _quietly(function: Any, *args: Any) -> Any:
    try:
        return function(*args)
    except Exception:
        return None


def _kind(subject: Any) -> Literal["tokenizer", "processor", "logits-processor"]:
    if held_tokenizer(subject) is None and supply.looks_like_a_processor(subject):
        return "logits-processor"
    return "tokenizer" if held_tokenizer(subject) is None else "processor"


def _own_parameters(function: Any) -> tuple[Parameter, ...] | None:
    inner = function if inspect.isroutine(function) else type(function).__call__
    code = getattr(inspect.unwrap(inner), "__code__", None)
    signature = _quietly(inspect.signature, function)
    if code is None or signature is None or not is_wrapper_code(code):
        return None
    kept = (e for e in signature.parameters.values() if e.kind not in (e.VAR_POSITIONAL, e.VAR_KEYWORD))
    return tuple(map(_parameter, kept))


def _parameter(each: inspect.Parameter) -> Parameter:
    return Parameter(
        name=each.name,
        annotation="" if each.annotation is each.empty else inspect.formatannotation(each.annotation),
        required=each.default is each.empty,
        default=each.default if type(each.default) in (bool, int, float, str) else None,
    )


def _widths(subject: Any) -> tuple[int, ...]:
    named: list[int] = []
    watch = Watch(subject)
    function = subject if inspect.isfunction(subject) else type(subject).__call__
    code, scope = getattr(function, "__code__", None), getattr(function, "__globals__", {})
    constants = ((f".{name}", scope.get(name)) for name in getattr(code, "co_names", ()))
    inherited = ((f".{name}", value) for cls in type(subject).__mro__ for name, value in vars(cls).items())
    for path, value in chain(islice(walk(subject, parts), _MOST_LOOKED_AT), inherited, constants):
        if type(value) is int and _WIDTH.search(path):
            named.append(value)
    held = [_quietly(len, each) or 0 for each in watch.tokenizers] + list(map(next_id, watch.backends))
    return tuple(dict.fromkeys(each for each in (*sorted(named, reverse=True), *held) if 1 < each < 1 << 21))


def _special_tokens(subject: Any, tokenizer: Any) -> tuple[str, ...]:
    declared = _quietly(getattr, tokenizer, "all_special_tokens")
    tokens = [str(token) for token in declared] if isinstance(declared, list | tuple) else []
    # A narrow wrapper hides them, but the backend that it holds knows.
    for backend in Watch(subject).backends:
        added = sorted(backend.get_added_tokens_decoder().items())
        tokens += [token.content for _, token in added if token.special]
    return tuple(dict.fromkeys(tokens))[:_MOST_SPECIAL_TOKENS]
