"""Looks at a subject, without calling it, to learn what it offers."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from tokstress._core.calls import CALL, DECODE, DECODE_STREAM
from tokstress._core.jobs import Build
from tokstress._core.subject import OBJECT, Method, Parameter, Profile
from tokstress._kinds.objects import objects
from tokstress._kinds.tokenizers.catalog import KNOWN_METHODS
from tokstress._signatures import positional, signature_of
from tokstress._subjects import kinds, requests
from tokstress._subjects.annotations import takes_records
from tokstress._subjects.building import wrapped_by
from tokstress._subjects.constants import is_marker, strings_in
from tokstress._subjects.invoke import backend_of, is_coroutine, resolve, tokenizer_of
from tokstress._tracing import state
from tokstress._tracing.anatomy import ATOMS, is_array, is_compiled, is_tokenizer_class
from tokstress._tracing.frames import is_wrapper_code
from tokstress._tracing.graph import parts, walk
from tokstress._tracing.state import Watch, next_id
from tokstress.wrappers._safe import is_cured

_ATTRIBUTES = ("truncation_side", "padding_side", "src_lang", "tgt_lang")
_BOOKKEEPING = ("deprecation_warnings", "cache")
_MOST_SPECIAL_TOKENS = 6
_MOST_LOOKED_AT = 2000
_MOST_ITEMS = 64
_TOKEN = re.compile(r"(eos|stop|trigger|(?<!max_)(?<!new_)(?<!num_)token|_ids?\b)[^.]*$", re.IGNORECASE)
_WIDTH = re.compile(r"\.\w*(vocab(_?size|_?len)?|width)$", re.IGNORECASE)


def describe(build: Build, known: Iterable[str]) -> Profile:
    """`known` names the methods to look for even where `dir()` does not show them."""
    tokenizer = tokenizer_of(subject := build())
    methods, kind = _methods(subject, known), kinds.of(subject).name
    if _quietly(backend_of, subject) is not None:
        methods[DECODE_STREAM] = Method(listed=False)
    parameters = positional(subject) if state.factory else None
    if parameters is not None:
        methods[DECODE] = Method(listed=False)
    for name in requests.functions():
        methods[name] = Method(False, requests.is_async(name), is_generator=requests.is_generator(name))
    attributes = {name: _quietly(getattr, tokenizer, name) for name in _ATTRIBUTES}
    return Profile(
        kind=kind,
        type_name=type(subject).__name__,
        methods=methods,
        attributes={name: value for name, value in attributes.items() if isinstance(value, str)},
        public_names=_public_names(wrapped_by(tokenizer)),
        special_tokens=_special_tokens(subject, tokenizer),
        own_settings=tuple(
            step[1:] for step, value in parts(subject) if step[1:2].isalpha() and type(value) in ATOMS
        ),
        parameters=tuple(map(_parameter, parameters or ())),
        **numbers(subject if parameters is not None else None),
        leasable=is_cured(tokenizer),
        torch_loaded="torch" in sys.modules,
        strings=(strings := strings_in(subject)),
        image_token=_image_token(subject, strings),
        holds_compiled=any(map(is_compiled, Watch(subject).backends)),
    )


def describe_object(build: Build, profile: Profile) -> Profile:
    """Once it is known to be no tokenizer: what it holds, and the methods of the parts that it shows."""
    subject, methods = build(), dict(profile.methods)
    methods.pop(DECODE_STREAM, None)
    has_methods = any(each.parameters and not each.is_constructor for each in methods.values())
    for name, part in objects.open_parts(subject, has_methods).items():
        if is_tokenizer_class(part.__class__):
            methods[name] = Method(listed=False, usage="tokenizer")
            continue
        for method, each in _methods(part, ()).items():
            if each.usage or each.parameters:
                methods[name if method == CALL else f"{name}.{method}"] = replace(
                    each, listed=False, flags=()
                )
    holds, has_weights = objects.contents(subject)
    if not holds and objects.reaches_a_tokenizer(subject):
        holds = ("",)
    more: Any = {"holds": holds, "has_weights": has_weights, "name": objects.name_of(subject)}
    return replace(profile, kind=OBJECT, methods=methods, public_names=(), **more)


def _methods(subject: Any, known: Iterable[str]) -> dict[str, Method]:
    listed = {name for name in dir(subject) if not name.startswith("_")}
    methods = {}
    for name in sorted({*known, *listed, CALL} - {DECODE_STREAM}):
        member = inspect.getattr_static(subject, name, None)
        if isinstance(member, property | cached_property) and (name in KNOWN_METHODS or name not in known):
            continue
        function = _quietly(resolve, subject, name)
        if not callable(function):
            continue
        is_torchs = str(getattr(function, "__module__", "")).startswith("torch.") and name != CALL
        methods[name] = Method(
            name in listed and not is_torchs and not objects.is_a_part(function),
            is_coroutine(subject, name),
            _own_parameters(function),
            name != CALL and _is_constructor(name, member, function),
            () if is_torchs else _flags(function),
            not str(getattr(function, "__module__", "")).startswith(("tiktoken.", "mistral_common.")),
            objects.usage_of(subject, name),
            _own_parameters(function) is not None and takes_records(function),
        )
    return methods


def _image_token(subject: Any, strings: Iterable[str]) -> str | None:
    if tokenizer_of(subject) is subject or "images" not in getattr(
        _quietly(signature_of, subject), "parameters", ()
    ):
        return None
    spelt = (each for each in strings if is_marker(each) and "image" in each.lower())
    return str(_quietly(getattr, subject, "image_token") or next(spelt, ""))


def _flags(function: Any) -> tuple[tuple[str, bool], ...]:
    parameters = getattr(_quietly(signature_of, function), "parameters", {}).values()
    named = [_parameter(e) for e in parameters if e.kind not in (e.VAR_POSITIONAL, e.VAR_KEYWORD)]
    if any(each.required for each in named):
        return ()
    is_flag = (e for e in named if type(e.default) is bool or (e.default is None and "bool" in e.annotation))
    return tuple((each.name, bool(each.default)) for each in is_flag)


def _is_constructor(name: str, member: Any, function: Any) -> bool:
    """Or any other way to load something, for which a guessed text would be a name to download."""
    if isinstance(function, type) or name.startswith("from_"):
        return True
    if not isinstance(member, classmethod | staticmethod):
        return False
    # A helper on the class is told from a constructor by what it is declared to return.
    returns = getattr(_quietly(signature_of, function), "return_annotation", "")
    return not re.match(
        r"(typing\.)?(int|str|list|tuple|dict)\b", inspect.formatannotation(returns).lower().strip("'")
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


def _own_parameters(function: Any) -> tuple[Parameter, ...] | None:
    inner = function if inspect.isroutine(function) else type(function).__call__
    code = getattr(inspect.unwrap(inner), "__code__", None)
    signature = _quietly(signature_of, function)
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


def numbers(subject: Any) -> dict[str, Any]:
    """The `widths`, `tokens` and `numbers` of a logits processor."""
    watch, found = Watch(subject), list[tuple[str, Any]]()
    for path, value in islice(walk(subject, _with_closures), _MOST_LOOKED_AT):
        found += [(path, value), *((f".{name}", each) for name, each in _constants(value))]
    whole = [(path, n) for path, value in found for n in _whole_numbers(value) if 0 <= n < 1 << 21]
    held = [_quietly(len, each) or 0 for each in watch.tokenizers] + list(map(next_id, watch.backends))
    widths = [*sorted((n for path, n in whole if _WIDTH.search(path)), reverse=True), *held]
    named = sorted((each for each in whole if _TOKEN.search(each[0])), key=lambda each: "[" in each[0])
    stops = [_quietly(getattr, each, "eos_token_id") for each in watch.tokenizers]
    tokens = [*(n for _, n in named), *(each for each in stops if type(each) is int)]
    return {
        "widths": tuple(dict.fromkeys(each for each in widths if 1 < each < 1 << 21)),
        "tokens": tuple(dict.fromkeys(tokens)),
        "numbers": tuple(dict.fromkeys(n for _, n in whole if n not in tokens and n not in widths)),
    }


def _with_closures(value: Any) -> Iterator[tuple[str, Any]]:
    if inspect.isfunction(value):
        yield from (
            (f".{name}", each)
            for name, each in getattr(_quietly(inspect.getclosurevars, value), "nonlocals", {}).items()
        )
    elif issubclass(type(value), set | frozenset):
        yield from (("[...]", each) for each in islice(value, _MOST_ITEMS))
    elif not is_tokenizer_class(type(value)):
        yield from islice(parts(value), _MOST_ITEMS)
        if issubclass(type(value), dict):
            yield from (("[...]", each) for each in islice(value, _MOST_ITEMS))


def _constants(value: Any) -> Iterator[tuple[str, Any]]:
    """What its class holds, and what its own code names or spells out."""
    members = [(name, each) for cls in type(value).__mro__[:-1] for name, each in vars(cls).items()]
    if type(value) in ATOMS or not callable(value) or is_tokenizer_class(type(value)):
        return
    yield from members
    for function in filter(inspect.isfunction, [value, *(each for _, each in members)]):
        if is_wrapper_code(code := function.__code__) and not function.__module__.startswith("tokstress."):
            yield from ((name, function.__globals__.get(name)) for name in code.co_names)
            yield from (("", each) for each in (*code.co_consts, *(function.__defaults__ or ())))


def _whole_numbers(value: Any) -> list[int]:
    if is_array(value) and "int" in str(value.dtype):
        return _quietly(lambda: value.reshape(-1)[:_MOST_ITEMS].tolist()) or []
    items = value[:_MOST_ITEMS] if type(value) in (list, tuple) else [value]
    return [each for each in items if type(each) is int]


def _special_tokens(subject: Any, tokenizer: Any) -> tuple[str, ...]:
    declared = _quietly(getattr, tokenizer, "all_special_tokens")
    declared = declared or sorted(_quietly(getattr, tokenizer, "special_tokens_set") or ())  # tiktoken's
    tokens = [str(token) for token in declared] if isinstance(declared, list | tuple) else []
    # A narrow wrapper hides them, but the backend that it holds knows.
    for backend in Watch(subject).backends:
        added = sorted(backend.get_added_tokens_decoder().items())
        tokens += [token.content for _, token in added if token.special]
    return tuple(dict.fromkeys(tokens))[:_MOST_SPECIAL_TOKENS]
