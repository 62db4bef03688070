"""Says what each method of a tokenizer of transformers needs from its guard, and wraps it to ask for that."""

import functools
from collections.abc import Callable
from threading import get_ident
from types import FunctionType
from typing import Any

from tokstress.wrappers._backends import Settings, is_backend
from tokstress.wrappers._guard import Guard, Hold, Need, backend_of, guard_of

LOOKUPS = frozenset(
    """__call__ __len__ __repr__ encode encode_plus batch_encode_plus _encode_plus _batch_encode_plus
    call_boxes encode_boxes encode_plus_boxes batch_encode_plus_boxes _batch_encode_plus_boxes tokenize pad
    decode _decode batch_decode apply_chat_template encode_message_with_chat_template get_chat_template
    convert_tokens_to_ids convert_ids_to_tokens convert_tokens_to_string _convert_id_to_token
    _convert_token_to_id_with_added_voc get_vocab get_added_vocab get_special_tokens_mask get_prompt_ids
    num_special_tokens_to_add prepare_for_model build_inputs_with_special_tokens truncate_sequences
    create_token_type_ids_from_sequences clean_up_tokenization parse_response get_response_parser
    vocab vocab_size added_tokens_decoder added_tokens_encoder _added_tokens_decoder _added_tokens_encoder
    all_special_ids all_special_tokens""".split()  # noqa: SIM905
)
"""In transformers these change nothing, except through an attribute or a method that is guarded too."""
_ENCODERS = ("_batch_encode_plus", "_encode_plus")
SETTER = "set_truncation_and_padding"
_SWITCHES = ("_switch_to_input_mode", "_switch_to_target_mode")
_CHANGES = ("add_", "_add_tokens", "set_", "update_", "_build_translation_inputs")
_LEFT_ALONE = ("push_to_hub", "train_new_from_iterator")
"""These methods get no guard, because they take minutes and use the tokenizer only for a moment."""
_MISSING = object()

Bind = Callable[[Any], Any]
"""Given a tokenizer, it returns the bound method that a hook stands in for."""


class Cured:
    """Marks the classes that `make_thread_safe` derives. They have hooks, so `protect` adds none."""

    def __init_subclass__(cls) -> None:
        """Do not tell the tokenizer's class about the subclass, since it may keep a register of those."""


def is_of_transformers(cls: type) -> bool:
    return str(cls.__module__).startswith("transformers.")


def main_encoder(cls: type) -> str | None:
    """Name the method that sets the backend and encodes, if `cls` is the base of all fast tokenizers."""
    if is_of_transformers(cls) and SETTER in vars(cls) and "backend_tokenizer" in vars(cls):
        return next(name for name in _ENCODERS if name in vars(cls))
    return None


def encodes_in_its_own_way(cls: type) -> bool:
    """Whether this subclass or mixin steps in between a call and the main encoder."""
    if cls is object or main_encoder(cls) or cls.__name__ == "PreTrainedTokenizerBase":
        return False
    return any(
        name in ("__call__", "_call_one", "encode", *_SWITCHES) or "encode_plus" in name for name in vars(cls)
    )


def hook_for(owner: type, name: str, bind: Bind) -> Any:
    """Return the guarded replacement for a member that `owner` defines, or None if it needs no guard."""
    member = vars(owner)[name]
    if owner.__name__ == "PushToHubMixin":
        return None
    if isinstance(member, property) and name in LOOKUPS and is_of_transformers(owner):
        return property(
            _guarded(Need.LOOKUP, lambda tok: functools.partial(bind, tok)), member.fset, member.fdel
        )
    if not isinstance(member, FunctionType) or (make := _hook_maker(owner, name)) is None:
        return None
    return functools.wraps(member)(make(bind))


def _hook_maker(owner: type, name: str) -> Callable[[Bind], Any] | None:
    is_fast_base = main_encoder(owner) is not None
    if name in _SWITCHES:  # the base's own do nothing
        return (
            None if owner.__name__ == "PreTrainedTokenizerBase" else functools.partial(_guarded, Need.CHANGE)
        )
    if name == SETTER:
        return setting_hook if is_of_transformers(owner) else _exclusive_encoder
    if not is_of_transformers(owner):
        # Other methods of the user's get no guard: they may wait for threads that call the tokenizer.
        return _exclusive_encoder if name in _ENCODERS else None
    if name == "__call__":
        return _guarded_call
    if name == "tokenize" and hasattr(owner, SETTER) and not is_fast_base:  # some use the backend directly
        return _exclusive_encoder
    if name in LOOKUPS:
        return functools.partial(_guarded, Need.LOOKUP)
    if name.startswith(_CHANGES):
        return functools.partial(_guarded, Need.CHANGE)
    if name.startswith("_") or name in _LEFT_ALONE:
        return None
    return functools.partial(_guarded, Need.UNKNOWN)


def _guarded(need: Need, bind: Bind) -> Any:
    def hook(tokenizer: Any, /, *args: Any, **options: Any) -> Any:
        return guard_of(tokenizer).run(need, tokenizer, bind(tokenizer), args, options)

    return hook


def _guarded_call(bind: Bind) -> Any:
    lookup = Need.LOOKUP

    def hook(tokenizer: Any, /, *args: Any, **options: Any) -> Any:
        if (len(args) > 2 or options.get("text_target") is not None) and _has_target_mode(type(tokenizer)):
            translate = functools.partial(_translate, tokenizer, bind(tokenizer))
            return guard_of(tokenizer).run(Need.CHANGE, tokenizer, translate, args, options)
        return guard_of(tokenizer).run(lookup, tokenizer, bind(tokenizer), args, options)

    return hook


def _has_target_mode(cls: type) -> bool:
    return any(
        _SWITCHES[1] in vars(each) for each in cls.__mro__ if each.__name__ != "PreTrainedTokenizerBase"
    )


def _translate(tokenizer: Any, call: Any, /, *args: Any, **options: Any) -> Any:
    try:
        return call(*args, **options)
    except BaseException:  # or later requests would be marked with the target language
        if not tokenizer._in_target_context_manager:
            tokenizer._switch_to_input_mode()
        raise


def _exclusive_encoder(bind: Bind) -> Any:
    """Guard a method that may set the backend in its own way. It runs alone, and its settings are undone."""

    def alone(tokenizer: Any, /, *args: Any, **options: Any) -> Any:
        guard = guard_of(tokenizer)
        guard.has_encoded = True
        guard.restore_afterwards(guard.holds[get_ident()], backend_of(tokenizer))
        return bind(tokenizer)(*args, **options)

    return _guarded(Need.ALONE, lambda tokenizer: functools.partial(alone, tokenizer))


def setting_hook(bind: Bind) -> Any:
    """Guard `set_truncation_and_padding`, which must run alone unless the main encoder calls it."""
    within_a_call, lasting_change = _exclusive_encoder(bind), _guarded(Need.CHANGE, bind)

    def hook(tokenizer: Any, /, *args: Any, **options: Any) -> Any:
        hold = guard_of(tokenizer).holds.get(get_ident())
        if hold is not None and hold.is_encoding:
            return bind(tokenizer)(*args, **options)
        return (lasting_change if hold is None else within_a_call)(tokenizer, *args, **options)

    return hook


def attribute_hooks(bind: Callable[[Any, str], Any]) -> dict[str, Any]:
    """Return guarded `__setattr__` and `__delattr__`. `bind` takes a tokenizer and one of these names."""

    def assign(tokenizer: Any, name: str, value: Any) -> None:
        # Some lookups store the same flag on each call. That changes nothing, so they need not run alone.
        is_same = vars(tokenizer).get(name, _MISSING) is value
        is_same = is_same and not isinstance(getattr(type(tokenizer), name, None), property)
        need = Need.LOOKUP if is_same else Need.CHANGE
        guard_of(tokenizer).run(need, tokenizer, bind(tokenizer, "__setattr__"), (name, value), {})

    def __setattr__(tokenizer: Any, name: str, value: Any) -> None:
        guard_of(tokenizer).run(Need.LOOKUP, tokenizer, assign, (tokenizer, name, value), {})

    def __delattr__(tokenizer: Any, name: str) -> None:
        guard_of(tokenizer).run(Need.CHANGE, tokenizer, bind(tokenizer, "__delattr__"), (name,), {})

    return {"__setattr__": __setattr__, "__delattr__": __delattr__}


def encode_on_backend(
    guard: Guard, hold: Hold, backend: Any, name: str, function: Any, args: Any, options: dict[str, Any]
) -> Any:
    """Run the main encoder beside the calls that want the same settings. `args[0]` is the tokenizer."""
    if hold.is_alone and not is_backend(backend):  # another engine stands in for it, so calls take turns
        return function(*args, **options)
    if len(args) > 3:  # with options by position, its settings are unknown
        return guard.encode_alone(hold, backend, function, args, options)
    return guard.encode(hold, backend, _settings_for(args[0], name, options), function, args, options)


def _settings_for(tokenizer: Any, name: str, options: dict[str, Any]) -> Settings:
    """Predict the settings that the main encoder will write onto the backend."""
    get = options.get
    truncation = padding = None
    if (strategy := get("truncation_strategy", "do_not_truncate")) != "do_not_truncate":
        truncation = {
            "max_length": get("max_length"),
            "stride": get("stride", 0),
            "strategy": getattr(strategy, "value", None),
            "direction": tokenizer.truncation_side,
        }
    if (strategy := get("padding_strategy", "do_not_pad")) != "do_not_pad":
        padding = {
            "length": get("max_length") if strategy == "max_length" else None,
            "direction": get("padding_side") or tokenizer.padding_side,
            "pad_id": tokenizer.pad_token_id,
            "pad_token": tokenizer.pad_token,
            "pad_type_id": tokenizer.pad_token_type_id,
            "pad_to_multiple_of": get("pad_to_multiple_of"),
        }
    if (splits := get("split_special_tokens")) is None:
        # The main encoder of transformers 4 ignores the tokenizer's own value.
        splits = name == "_encode_plus" and tokenizer.split_special_tokens
    return truncation, padding, splits
