"""Looks at a subject, without calling it, to learn what it offers."""

import inspect
import re
import sys
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from tokstress._core import operations
from tokstress._core.calls import CALL
from tokstress._core.jobs import Build
from tokstress._core.subject import Method, Parameter, Profile
from tokstress._signatures import positional, signature_of
from tokstress._subjects import kinds
from tokstress._subjects.annotations import takes_records
from tokstress._subjects.building import wrapped_by
from tokstress._subjects.classes import extends
from tokstress._subjects.constants import is_marker, strings_in
from tokstress._subjects.invoke import is_coroutine, resolve, tokenizer_of
from tokstress._subjects.kind import BuiltInKind
from tokstress._tracing import state
from tokstress._tracing.anatomy import ATOMS, is_any_tokenizer, is_compiled
from tokstress._tracing.frames import is_wrapper_code
from tokstress._tracing.graph import parts
from tokstress._tracing.state import Watch
from tokstress.wrappers._safe import is_cured

TOKENIZER_METHODS = (
    *(CALL, "encode", "tokenize", "encode_plus", "batch_encode_plus", "encode_batch", "batch_encode"),
    *("apply_chat_template", "get_prompt_ids", "encode_message_with_chat_template"),
    *("decode", "batch_decode", "decode_batch", "pad"),
    *("convert_ids_to_tokens", "convert_tokens_to_ids", "convert_tokens_to_string", "id_to_token"),
    *("token_to_id", "get_special_tokens_mask", "num_special_tokens_to_add"),
)
"""The methods that every subject is asked for, since a wrapper may provide them through `__getattr__`."""
_ATTRIBUTES = ("truncation_side", "padding_side", "src_lang", "tgt_lang")
_BOOKKEEPING = ("deprecation_warnings", "cache")
_MOST_SPECIAL_TOKENS = 6


def describe(build: Build, declared: Iterable[str] = ()) -> Profile:
    """Return the subject's profile. The `declared` methods are looked up even if `dir()` omits them."""
    known = (*TOKENIZER_METHODS, *declared)
    tokenizer = tokenizer_of(subject := build())
    methods, kind = methods_of(subject, known), kinds.of(subject)
    for operation in operations.every():
        methods |= operation.offered_by(subject)
    parameters = positional(subject) if state.factory else None
    attributes = {name: quietly(getattr, tokenizer, name) for name in _ATTRIBUTES}
    profile = Profile(
        kind=kind.name,
        root=kind.name,
        type_name=type(subject).__name__,
        methods=methods,
        attributes={name: value for name, value in attributes.items() if isinstance(value, str)},
        public_names=_public_names(wrapped_by(tokenizer)),
        special_tokens=_special_tokens(subject, tokenizer),
        own_settings=tuple(
            step[1:] for step, value in parts(subject) if step[1:2].isalpha() and type(value) in ATOMS
        ),
        parameters=tuple(map(_parameter, parameters or ())),
        leasable=is_cured(tokenizer),
        torch_loaded="torch" in sys.modules,
        strings=(strings := strings_in(subject)),
        image_token=_image_token(subject, strings),
        holds_compiled=any(map(is_compiled, Watch(subject).backends)),
    )
    return kind.describe(profile) if isinstance(kind, BuiltInKind) else profile


def methods_of(subject: Any, known: Iterable[str]) -> dict[str, Method]:
    """Describe the subject's public methods, and those of the `known` methods that it has."""
    listed = {name for name in dir(subject) if not name.startswith("_")}
    methods = {}
    for name in sorted({*known, *listed, CALL}):
        member = inspect.getattr_static(subject, name, None)
        if isinstance(member, property | cached_property) and (
            name in TOKENIZER_METHODS or name not in known
        ):
            continue
        function = quietly(resolve, subject, name)
        if not callable(function):
            continue
        is_torchs = str(getattr(function, "__module__", "")).startswith("torch.") and name != CALL
        methods[name] = Method(
            name in listed and not is_torchs and not _is_a_part(function),
            is_coroutine(subject, name),
            _own_parameters(function),
            name != CALL and _is_constructor(name, member, function),
            () if is_torchs else _flags(function),
            not str(getattr(function, "__module__", "")).startswith(("tiktoken.", "mistral_common.")),
            takes_records=_own_parameters(function) is not None and takes_records(function),
        )
    return methods


def _is_a_part(member: Any) -> bool:
    """Return whether a callable attribute is a tokenizer or a model, and therefore not a method."""
    return is_any_tokenizer(member) or extends(member, "torch", "Module")


def _image_token(subject: Any, strings: Iterable[str]) -> str | None:
    if tokenizer_of(subject) is subject or "images" not in getattr(
        quietly(signature_of, subject), "parameters", ()
    ):
        return None
    spelt = (each for each in strings if is_marker(each) and "image" in each.lower())
    return str(quietly(getattr, subject, "image_token") or next(spelt, ""))


def _flags(function: Any) -> tuple[tuple[str, bool], ...]:
    parameters = getattr(quietly(signature_of, function), "parameters", {}).values()
    named = [_parameter(e) for e in parameters if e.kind not in (e.VAR_POSITIONAL, e.VAR_KEYWORD)]
    if any(each.required for each in named):
        return ()
    is_flag = (e for e in named if type(e.default) is bool or (e.default is None and "bool" in e.annotation))
    return tuple((each.name, bool(each.default)) for each in is_flag)


def _is_constructor(name: str, member: Any, function: Any) -> bool:
    """Return whether the method builds or loads something, and so might download a guessed text."""
    if isinstance(function, type) or name.startswith("from_"):
        return True
    if not isinstance(member, classmethod | staticmethod):
        return False
    # A static or class method counts as a constructor unless it is declared to return a built-in type.
    returns = getattr(quietly(signature_of, function), "return_annotation", "")
    return not re.match(
        r"(typing\.)?(int|str|list|tuple|dict)\b", inspect.formatannotation(returns).lower().strip("'")
    )


def _public_names(tokenizer: Any) -> tuple[str, ...]:
    kinds = getattr(type(tokenizer), "SPECIAL_TOKENS_ATTRIBUTES", ())
    names = [*dir(tokenizer), *kinds, *(f"{kind}_id" for kind in kinds)] if tokenizer is not None else []
    return tuple(name for name in dict.fromkeys(names) if name[0] != "_" and name not in _BOOKKEEPING)


def quietly(function: Any, *args: Any) -> Any:
    """Return what the function returns, or None if it raises."""
    try:
        return function(*args)
    except Exception:
        return None


def _own_parameters(function: Any) -> tuple[Parameter, ...] | None:
    inner = function if inspect.isroutine(function) else type(function).__call__
    code = getattr(inspect.unwrap(inner), "__code__", None)
    signature = quietly(signature_of, function)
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


def _special_tokens(subject: Any, tokenizer: Any) -> tuple[str, ...]:
    declared = quietly(getattr, tokenizer, "all_special_tokens")
    declared = declared or sorted(quietly(getattr, tokenizer, "special_tokens_set") or ())  # tiktoken's
    tokens = [str(token) for token in declared] if isinstance(declared, list | tuple) else []
    # A wrapper may hide the special tokens, but the backend that it holds still has them.
    for backend in Watch(subject).backends:
        added = sorted(backend.get_added_tokens_decoder().items())
        tokens += [token.content for _, token in added if token.special]
    return tuple(dict.fromkeys(tokens))[:_MOST_SPECIAL_TOKENS]
