"""Hooks the classes of tokenizers and transformers, to learn which settings each call needs or changes."""

from __future__ import annotations

import functools
import re
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import conflicts, hand_overs, note, note_error, order, overwrites, sleep, stacks
from .conflicts import CALL_STATES, Change, Options, Tracked, begin, end
from .order import local
from .patching import around, replace, safely

if TYPE_CHECKING:
    from . import AfterImport

_Access = tuple["Tracked | None", Options, "Change | None"]
"""What one call does: to which tokenizer, with which options, and what it changes."""
_Describe = Callable[[Any, tuple[Any, ...], dict[str, Any]], _Access]
"""Given the object, the arguments and the keyword arguments of a call, it returns the call's `_Access`."""

_IGNORED: _Access = None, (), None
_RECORD = "_tokstress_watch"
"""The attribute in which a backend carries its `Tracked`."""
_TRUNCATION, _PADDING, _SPECIAL_TOKENS = CALL_STATES
_STATE_WRITTEN_BY = {
    **dict.fromkeys(("enable_truncation", "no_truncation"), _TRUNCATION),
    **dict.fromkeys(("enable_padding", "no_padding"), _PADDING),
    **dict.fromkeys(("add_tokens", "add_special_tokens"), "backend.added_tokens"),
}
_BACKEND_PROPERTIES = ("normalizer", "pre_tokenizer", "decoder", "encode_special_tokens")
_TRANSFORMERS_SETTINGS = re.compile(
    r"(padding|truncation)_side|model_(max_length|input_names)|(src|tgt)_lang|cur_lang_code|chat_template|"
    r"split_special_tokens|clean_up_tokenization_spaces|add_prefix_space|language|task|[a-z]\w*_token(_id)?"
)
_UNCOMPILED_SETTINGS = re.compile(
    r"truncation|padding|model|normalizer|piece_normalizer|pre_tokenizer|post_processor|decoder"
)
_without_backend: weakref.WeakKeyDictionary[Any, Tracked] = weakref.WeakKeyDictionary()
"""The records of slow tokenizers, of pooled ones, and of the uncompiled ones of tokenizers 1.0."""
_pausing: weakref.WeakSet[type] = weakref.WeakSet()
_hooked: weakref.WeakSet[type] = weakref.WeakSet()
"""`install` can get one module twice, because transformers gives some of its modules a second name."""


def install(module: Any, after_import: AfterImport) -> None:
    """Hook the classes of a module of tokenizers or transformers that has just been imported."""
    _start_once(after_import)
    if module.__name__ == "tokenizers" and hasattr(module, "CompiledTokenizer"):
        _hook_tokenizers_1(module.Tokenizer, module.CompiledTokenizer)
        return
    for cls in [module.Tokenizer] if module.__name__ == "tokenizers" else list(vars(module).values()):
        if isinstance(cls, type) and cls.__module__ == module.__name__:
            _hook_class(cls)


@functools.cache
def _start_once(after_import: AfterImport) -> None:
    hand_overs.install(after_import)
    protect = sys.modules.get("tokstress.wrappers._protect")
    if protect and hasattr(protect, "is_on") and protect.is_on():
        # Our hooks would lie outside its guard, and take a call that waits there for one that is inside.
        note("broken", error="protect() was called before watching began; use tokstress watch -- pytest")


def _hook_class(cls: Any) -> None:
    if cls in _hooked:
        return
    _hooked.add(cls)
    if cls.__module__ == "tokenizers":
        _hook_backend(cls)
    elif cls.__name__ == "PreTrainedTokenizerBase":
        replace(cls, "__setattr__", _watched_setattr(cls.__setattr__, _TRANSFORMERS_SETTINGS))
        replace(cls, "__init__", _watched_constructor(cls.__init__, _track_new_tokenizer))
        replace(cls, "pad", _watched(cls.pad, _describe_pad))
        _hook_future_subclasses(cls)
    elif hasattr(cls, "set_truncation_and_padding"):
        # Only the method that sets the backend is hooked. If the class has both, the second calls the first,
        # and may wait there for a cure's guard.
        for name in [each for each in ("_batch_encode_plus", "_encode_plus") if each in vars(cls)][:1]:
            replace(cls, name, _watched(vars(cls)[name], _describe_encoding))
    else:
        for name in _SLOW_METHODS.keys() & vars(cls).keys():
            replace(cls, name, _watched(vars(cls)[name], _SLOW_METHODS[name]))


def _hook_future_subclasses(base: Any) -> None:
    """Hook each class as it is defined. `protect` guards it then, and our hooks must lie inside that."""
    original = vars(base).get("__init_subclass__")

    def __init_subclass__(cls: Any, /, **keywords: Any) -> None:
        (original.__get__(None, cls) if original else super(base, cls).__init_subclass__)(**keywords)
        if str(cls.__module__).startswith("transformers.tokenization_"):
            safely(_hook_class, cls)

    base.__init_subclass__ = classmethod(__init_subclass__)


def _hook_backend(cls: Any) -> None:
    """Hook `tokenizers.Tokenizer`, as it is before version 1.0."""
    describe: dict[str, _Describe] = {
        name: functools.partial(_describe_backend_write, state) for name, state in _STATE_WRITTEN_BY.items()
    }
    for name in ("encode", "encode_batch", "encode_batch_fast"):
        describe[name] = describe[f"async_{name}"] = _describe_backend_encoding
    describe |= dict.fromkeys(("decode", "decode_batch"), _describe_decoding)
    for name in describe.keys() & vars(cls).keys():
        replace(cls, name, _watched(vars(cls)[name], describe[name]))
    for name in vars(cls).keys() & _BACKEND_PROPERTIES:
        original = vars(cls)[name]
        setter = _watched(original.__set__, functools.partial(_describe_backend_write, f"backend.{name}"))
        setattr(cls, name, property(original.__get__, setter))
    for name in vars(cls).keys() & ("from_file", "from_str", "from_buffer", "from_pretrained"):
        replace(cls, name, _watched_constructor(getattr(cls, name), _track_new_backend), is_static=True)
    replace(cls, "__setstate__", _watched_constructor(cls.__setstate__, _track_new_backend))
    replace(cls, "__init__", _watched_constructor(vars(cls).get("__init__", _do_nothing), _track_new_backend))


def _hook_tokenizers_1(uncompiled: Any, compiled: Any) -> None:
    """Hook the `Tokenizer` of version 1.0, which can be edited, and its immutable `CompiledTokenizer`."""
    if uncompiled in _hooked:
        return
    _hooked.add(uncompiled)
    for name in ("encode", "encode_batch", "tokenize", "decode", "decode_tokens", "decode_stream"):
        replace(compiled, name, _watched(vars(compiled)[name], _describe_immutable_call))
    for name in ("from_file", "from_str", "from_pretrained"):
        hook = _watched_constructor(getattr(uncompiled, name), _track_uncompiled)
        replace(uncompiled, name, hook, is_static=True)
    replace(uncompiled, "__init__", _watched_constructor(_do_nothing, _track_uncompiled))
    for name in ("add_tokens", "add_special_tokens"):
        replace(uncompiled, name, _watched(vars(uncompiled)[name], _describe_adding_tokens))
    replace(uncompiled, "__setattr__", _watched_setattr(uncompiled.__setattr__, _UNCOMPILED_SETTINGS))
    watched_compile = _watched(uncompiled.compile, _describe_compile)
    replace(uncompiled, "compile", _watched_constructor(watched_compile, _track_new_backend))


def _do_nothing(*_: object, **__: object) -> None:
    """Stands for the `__init__` of a native class, which does all its work in `__new__`."""


# The hooks


def _watched(original: Callable[..., Any], describe: _Describe) -> Any:
    """Wrap a method so that `conflicts` sees each call of it begin and end."""

    def hook(self: Any, /, *args: Any, **keywords: Any) -> Any:
        try:  # `order.current_caller()`, without the cost of a call
            caller = local.caller
        except AttributeError:
            caller = order.current_caller()
        if caller.is_inside:
            return original(self, *args, **keywords)
        caller.is_inside, tracked, call = True, None, None
        try:
            try:
                tracked, options, change = describe(self, args, keywords)
                if tracked:
                    call = begin(tracked, self, options, change, args or keywords.get("text"), caller)
            except Exception as error:  # an error of ours must not reach the program
                note_error(error)
            return original(self, *args, **keywords)
        except RuntimeError as error:
            if tracked and call and "borrowed" in str(error):
                conflicts.report_borrow_error(tracked, call)
            raise
        finally:
            caller.is_inside = False
            if call:
                end(call)

    return hook


def _watched_constructor(original: Callable[..., Any], track: Callable[[Any], object]) -> Any:
    """Wrap a function that makes or initialises a tokenizer, to record the line that did so."""

    def hook(*args: Any, **keywords: Any) -> Any:
        made = original(*args, **keywords)
        with suppress(Exception):  # the line of its first call is then reported instead
            track(args[0] if made is None else made)
        return made

    return hook


def _watched_setattr(original: Callable[..., None], settings: re.Pattern[str]) -> Any:
    """Wrap `__setattr__`, to follow the attributes whose names match `settings`."""

    def describe(tokenizer: Any, args: tuple[Any, ...], _: object) -> _Access:
        name, value = args
        attributes = vars(tokenizer)
        if name in attributes and _digest(attributes[name]) == _digest(value):
            return _IGNORED
        return _write(_record_of_tokenizer(tokenizer), (f"tokenizer.{name}", id(tokenizer)), _digest(value))

    watched = _watched(original, describe)

    def __setattr__(self: Any, name: str, value: Any) -> None:
        if name[0] == "_" or not settings.fullmatch(name):
            return original(self, name, value)
        watched(self, name, value)
        try:
            if stacks.is_called_by_a_tokenizer(sys._getframe(1)):
                return None
            if tracked := _record_of_tokenizer(self):
                overwrites.record_assignment(tracked, self, name)
                if tracked.set_for_a_call and stacks.is_in_a_cure(sys._getframe()):
                    _pause_after_assignments(type(self))
        except Exception as error:  # an error of ours must not reach the program
            note_error(error)
        return None

    return __setattr__


def _pause_after_assignments(cls: type) -> None:
    """Add a hook that makes a caller's `owed_pause`. It is added last, so it lies outside a cure's guard."""

    def pause(*_: object) -> None:
        caller = order.current_caller()
        seconds, caller.owed_pause = caller.owed_pause, 0.0
        if seconds:
            sleep(seconds)

    if cls not in _pausing:
        _pausing.add(cls)
        around(cls, "__setattr__", after=pause)


# Each tokenizer's record


def _record_of_backend(backend: Any, *, is_new: bool = False) -> Tracked:
    attributes = backend.__dict__
    tracked: Tracked = attributes.get(_RECORD) or attributes.setdefault(_RECORD, Tracked(is_new=is_new))
    return tracked


def _record_of_tokenizer(tokenizer: Any) -> Tracked | None:
    backend = vars(tokenizer).get("_tokenizer")
    if backend is not None:
        return _record_of_backend(backend)
    # A pooled tokenizer gets a record of its own, since asking for its backend would switch its replicas off.
    is_pooled = isinstance(getattr(type(tokenizer), "_tokenizer", None), property)
    if is_pooled and tokenizer not in _without_backend:
        _without_backend[tokenizer] = Tracked()
    return _without_backend.get(tokenizer)


def _track_new_backend(backend: Any) -> None:
    _record_of_backend(backend, is_new=True)


def _track_new_tokenizer(tokenizer: Any) -> None:
    if not hasattr(type(tokenizer), "set_truncation_and_padding"):
        _without_backend[tokenizer] = Tracked(is_new=True)


def _track_uncompiled(uncompiled: Any, *, is_new: bool = True) -> Tracked:
    tracked = _without_backend[uncompiled] = Tracked(is_new=is_new)
    tracked.made["is_uncompiled"] = True
    return tracked


# What each method does


def _describe_encoding(tokenizer: Any, _: object, keywords: dict[str, Any]) -> _Access:
    """Read the options from the arguments. Another thread may already have changed those on the backend."""
    get, truncation, padding = keywords.get, None, None
    if (strategy := get("truncation_strategy")) not in ("do_not_truncate", None):
        truncation = strategy.value, get("max_length"), get("stride", 0), tokenizer.truncation_side
    if (strategy := get("padding_strategy")) not in ("do_not_pad", None):
        length = get("max_length") if strategy == "max_length" else None
        padding = length, get("pad_to_multiple_of"), get("padding_side") or tokenizer.padding_side
    if (splits := get("split_special_tokens")) is None:
        splits = tokenizer.split_special_tokens
    if overwrites.latest:
        overwrites.check_before_call(tokenizer, (truncation, padding))
    backend = tokenizer._tokenizer
    return (
        backend.__dict__.get(_RECORD) or _record_of_backend(backend),
        (truncation, padding, bool(splits)),
        None,
    )


def _describe_backend_encoding(backend: Any, *_: object) -> _Access:
    """A call on the backend itself has no options of its own. It relies on what was last set there."""
    tracked = _record_of_backend(backend)
    last = tracked.values.get
    return tracked, (last((_TRUNCATION, 0)), last((_PADDING, 0)), last((_SPECIAL_TOKENS, 0), False)), None


def _describe_backend_write(state: str, backend: Any, args: tuple[Any, ...], keywords: Any) -> _Access:
    if state in CALL_STATES and stacks.is_called_by_a_cure(sys._getframe()):
        return _IGNORED  # the cure sets this for a call, and we see the options in that call
    value: object = None
    if state == _SPECIAL_TOKENS:
        value = args[0]
    elif args or keywords:
        value = args, keywords
    tracked, _, change = access = _write(_record_of_backend(backend), (state, 0), _digest(value))
    if tracked and not change and state in CALL_STATES:
        # The value is the same as last time, but it still undoes what a call of transformers has set since.
        return _describe_backend_encoding(backend)
    return access


def _describe_pad(tokenizer: Any, _: object, keywords: dict[str, Any]) -> _Access:
    """`pad` never touches the backend, so the only setting that another caller can spoil is the side."""
    if overwrites.latest and not keywords.get("padding_side"):
        overwrites.check_before_call(tokenizer, (), only="padding_side")
    return _IGNORED


def _describe_decoding(backend: Any, *_: object) -> _Access:
    return _record_of_backend(backend), (), None


def _describe_slow_call(tokenizer: Any, *_: object) -> _Access:
    overwrites.check_before_call(tokenizer, ())
    return _without_backend.get(tokenizer) or _without_backend.setdefault(tokenizer, Tracked()), (), None


def _describe_adding_tokens(tokenizer: Any, args: object, keywords: object) -> _Access:
    return _write(_without_backend.get(tokenizer), ("added_tokens", 0), _digest((args, keywords)))


_SLOW_METHODS: dict[str, _Describe] = {
    **dict.fromkeys(("_encode_plus", "_batch_encode_plus", "_decode", "tokenize"), _describe_slow_call),
    "_add_tokens": _describe_adding_tokens,
}


def _describe_immutable_call(compiled: Any, *_: object) -> _Access:
    tracked = _record_of_backend(compiled)
    tracked.made["is_immutable"] = True
    return tracked, (), None


def _describe_compile(uncompiled: Any, *_: object) -> _Access:
    """The first compilation counts as loading. A program that does no more has not used its tokenizer."""
    overwrites.check_before_call(uncompiled, ())
    tracked = _without_backend.get(uncompiled) or _track_uncompiled(uncompiled, is_new=False)
    was_compiled, tracked.was_compiled = tracked.was_compiled, True
    return (tracked, (), None) if was_compiled else _IGNORED


def _write(tracked: Tracked | None, change: Change, value: object) -> _Access:
    """Remember a written value. The write is a change if it is new, and the tokenizer is already in use."""
    if tracked is None:
        return _IGNORED
    is_same = tracked.values.get(change, ...) == value
    tracked.values[change] = value
    if change[0] in ("tokenizer.pad_token", "tokenizer.pad_token_id") and value is not None:
        tracked.made["was_padded"] = True
    if not (tracked.is_used or tracked.was_compiled or tracked.set_for_a_call):  # it is still being set up
        return _IGNORED
    return tracked, (), None if is_same else change


def _digest(value: object) -> object:
    """A stand-in for a value that can be compared, and keeps neither the user's text nor an object alive."""
    return value if value is None or type(value) is bool else hash(repr(value))
