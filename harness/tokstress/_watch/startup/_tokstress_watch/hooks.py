"""Puts hooks on the classes of tokenizers and transformers, and says what each call wants or changes."""

from __future__ import annotations

import functools
import re
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import conflicts, hand_overs, note, note_error, order, overwrites, sleep, stacks
from .conflicts import STATES, Change, Shared, Wants, begin, end
from .order import local
from .patching import around, replace, safely

if TYPE_CHECKING:
    from . import AfterImport

_Intent = tuple["Shared | None", Wants, "Change | None"]
"""With no `Shared`, it is of no interest."""
_Describe = Callable[[Any, tuple[Any, ...], dict[str, Any]], _Intent]

_KEY = "_tokstress_watch"
_NOTHING: _Intent = None, (), None
_WRITES = {
    **dict.fromkeys(("enable_truncation", "no_truncation"), STATES[0]),
    **dict.fromkeys(("enable_padding", "no_padding"), STATES[1]),
    **dict.fromkeys(("add_tokens", "add_special_tokens"), "backend.added_tokens"),
}
_PARTS = ("normalizer", "pre_tokenizer", "decoder", "encode_special_tokens")
_SETTINGS = re.compile(
    r"(padding|truncation)_side|model_(max_length|input_names)|(src|tgt)_lang|cur_lang_code|chat_template|"
    r"split_special_tokens|clean_up_tokenization_spaces|add_prefix_space|language|task|[a-z]\w*_token(_id)?"
)
_SETTINGS_BEFORE_COMPILING = re.compile(
    r"truncation|padding|model|normalizer|piece_normalizer|pre_tokenizer|post_processor|decoder"
)
_slow: weakref.WeakKeyDictionary[Any, Shared] = weakref.WeakKeyDictionary()
_pausing: weakref.WeakSet[type] = weakref.WeakSet()
_hooked: weakref.WeakSet[type] = weakref.WeakSet()
"""A module can be announced twice: transformers gives some of its modules a second name."""


def install(module: Any, after_import: AfterImport) -> None:
    _begin(after_import)
    if module.__name__ == "tokenizers" and hasattr(module, "CompiledTokenizer"):
        _on_tokenizers_1(module)
        return
    for cls in [module.Tokenizer] if module.__name__ == "tokenizers" else list(vars(module).values()):
        if isinstance(cls, type) and cls.__module__ == module.__name__:
            _on_a_class(cls)


def _on_a_class(cls: Any) -> None:
    if cls in _hooked:
        return
    _hooked.add(cls)
    if cls.__module__ == "tokenizers":
        _on_the_backend(cls)
    elif cls.__name__ == "PreTrainedTokenizerBase":
        replace(cls, "__setattr__", _on_attributes(cls.__setattr__, _SETTINGS))
        replace(cls, "__init__", _making(cls.__init__, _new_tokenizer))
        replace(cls, "pad", _watched(cls.pad, _padding))
        _on_new_subclasses(cls)
    elif hasattr(cls, "set_truncation_and_padding"):
        # Only the one that sets the backend: the other calls it, and may wait there for a cure's guard.
        for name in [each for each in ("_batch_encode_plus", "_encode_plus") if each in vars(cls)][:1]:
            replace(cls, name, _watched(vars(cls)[name], _encoding))
    else:
        for name in _OF_A_SLOW_ONE.keys() & vars(cls).keys():
            replace(cls, name, _watched(vars(cls)[name], _OF_A_SLOW_ONE[name]))


def _on_new_subclasses(base: Any) -> None:
    """`protect` puts its guard on a class as that is defined, and our hooks must lie inside the guard."""
    original = vars(base).get("__init_subclass__")

    def __init_subclass__(cls: Any, /, **options: Any) -> None:
        (original.__get__(None, cls) if original else super(base, cls).__init_subclass__)(**options)
        if str(cls.__module__).startswith("transformers.tokenization_"):
            safely(_on_a_class, cls)

    base.__init_subclass__ = classmethod(__init_subclass__)


@functools.cache
def _begin(after_import: AfterImport) -> None:
    hand_overs.install(after_import)
    protect = sys.modules.get("tokstress.wrappers._protect")
    if protect and hasattr(protect, "is_on") and protect.is_on():
        # Our hooks would lie outside its guard, and take a call that waits there for one that is inside.
        note("broken", error="protect() was called before watching began; use tokstress watch -- pytest")


def _watched(original: Callable[..., Any], describe: _Describe) -> Any:
    def hook(self: Any, /, *args: Any, **options: Any) -> Any:
        try:  # `order.me()`, without the cost of a call
            me = local.caller
        except AttributeError:
            me = order.me()
        if me.is_inside:
            return original(self, *args, **options)
        me.is_inside, shared, call = True, None, None
        try:
            try:
                shared, wants, change = describe(self, args, options)
                if shared:
                    call = begin(shared, self, wants, change, args or options.get("text"), me)
            except Exception as error:  # ours, which must not become the program's
                note_error(error)
            return original(self, *args, **options)
        except RuntimeError as error:
            if shared and call and "borrowed" in str(error):
                conflicts.borrowed(shared, call)
            raise
        finally:
            me.is_inside = False
            if call:
                end(call)

    return hook


def _of_backend(backend: Any, *, is_new: bool = False) -> Shared:
    shared: Shared = backend.__dict__.get(_KEY) or backend.__dict__.setdefault(_KEY, Shared(is_new=is_new))
    return shared


def _encoding(tokenizer: Any, _: object, options: dict[str, Any]) -> _Intent:
    """From the arguments, and not from the backend, which another thread may have changed already."""
    get, cut, pad = options.get, None, None
    if (how := get("truncation_strategy")) not in ("do_not_truncate", None):
        cut = how.value, get("max_length"), get("stride", 0), tokenizer.truncation_side
    if (how := get("padding_strategy")) not in ("do_not_pad", None):
        length = get("max_length") if how == "max_length" else None
        pad = length, get("pad_to_multiple_of"), get("padding_side") or tokenizer.padding_side
    if (split := get("split_special_tokens")) is None:
        split = tokenizer.split_special_tokens
    if overwrites.latest:
        overwrites.is_used(tokenizer, (cut, pad))
    backend = tokenizer._tokenizer
    return backend.__dict__.get(_KEY) or _of_backend(backend), (cut, pad, bool(split)), None


def _bare_encoding(backend: Any, *_: object) -> _Intent:
    """It counts on what was last set on the backend itself."""
    values = (shared := _of_backend(backend)).values
    return (
        shared,
        (values.get((STATES[0], 0)), values.get((STATES[1], 0)), values.get((STATES[2], 0), False)),
        None,
    )


def _padding(tokenizer: Any, _: object, options: dict[str, Any]) -> _Intent:
    """It never touches the backend, so only the side can be taken from under it."""
    if overwrites.latest and not options.get("padding_side"):
        overwrites.is_used(tokenizer, (), only="padding_side")
    return _NOTHING


def _decoding(backend: Any, *_: object) -> _Intent:
    return _of_backend(backend), (), None


def _slow_call(tokenizer: Any, *_: object) -> _Intent:
    overwrites.is_used(tokenizer, ())
    return _slow.get(tokenizer) or _slow.setdefault(tokenizer, Shared()), (), None


def _writing(shared: Shared | None, change: Change, value: object) -> _Intent:
    if shared is None:
        return _NOTHING
    is_same, shared.values[change] = shared.values.get(change, ...) == value, value
    if change[0] in ("tokenizer.pad_token", "tokenizer.pad_token_id") and value is not None:
        shared.made["was_padded"] = True
    if not (shared.is_used or shared.was_compiled or shared.set_for_a_call):  # it is still being set up
        return _NOTHING
    return shared, (), None if is_same else change


def _digest(value: object) -> object:
    """It holds no text of the user's, and no object alive."""
    return value if value is None or type(value) is bool else hash(repr(value))


def _slow_addition(tokenizer: Any, args: object, options: object) -> _Intent:
    return _writing(_slow.get(tokenizer), ("added_tokens", 0), _digest((args, options)))


_OF_A_SLOW_ONE: dict[str, _Describe] = {
    **dict.fromkeys(("_encode_plus", "_batch_encode_plus", "_decode", "tokenize"), _slow_call),
    "_add_tokens": _slow_addition,
}


def _of_tokenizer(tokenizer: Any) -> Shared | None:
    backend = vars(tokenizer).get("_tokenizer")
    if backend is not None:
        return _of_backend(backend)
    # A pooled one stands for itself: to ask it for its backend would switch its replicas off.
    if isinstance(getattr(type(tokenizer), "_tokenizer", None), property) and tokenizer not in _slow:
        _slow[tokenizer] = Shared()
    return _slow.get(tokenizer)


def _pause_after_settings(cls: type) -> None:
    """This hook is put on last, so it lies outside the guard of a cure."""

    def pause(*_: object) -> None:
        caller = order.me()
        seconds, caller.owed_pause = caller.owed_pause, 0.0
        if seconds:
            sleep(seconds)

    if cls not in _pausing:
        _pausing.add(cls)
        around(cls, "__setattr__", after=pause)


def _on_attributes(original: Callable[..., None], settings: re.Pattern[str]) -> Any:
    def setting(tokenizer: Any, args: tuple[Any, ...], _: object) -> _Intent:
        name, value = args
        own = vars(tokenizer)
        if name in own and _digest(own[name]) == _digest(value):
            return _NOTHING
        return _writing(_of_tokenizer(tokenizer), (f"tokenizer.{name}", id(tokenizer)), _digest(value))

    watched = _watched(original, setting)

    def __setattr__(self: Any, name: str, value: Any) -> None:
        if name[0] == "_" or not settings.fullmatch(name):
            return original(self, name, value)
        watched(self, name, value)
        try:
            if not stacks.is_a_tokenizers(sys._getframe(1)) and (shared := _of_tokenizer(self)):
                overwrites.was_set(shared, self, name)
                if shared.set_for_a_call and stacks.is_in_a_cure(sys._getframe()):
                    _pause_after_settings(type(self))
        except Exception as error:  # ours, which must not become the program's
            note_error(error)
        return None

    return __setattr__


def _on_the_backend(cls: Any) -> None:
    def write(state: str, backend: Any, args: tuple[Any, ...], options: dict[str, Any]) -> _Intent:
        if state in STATES and stacks.is_set_by_a_cure(sys._getframe()):
            return _NOTHING  # it does so for a call, whose options are seen in that call
        value = args[0] if state == STATES[2] else (args, options) if args or options else None
        shared, _, change = intent = _writing(_of_backend(backend), (state, 0), _digest(value))
        # The same as last time, it still undoes what a call of transformers has set since.
        return _bare_encoding(backend) if shared and not change and state in STATES else intent

    describe: dict[str, _Describe] = {
        name: functools.partial(write, state) for name, state in _WRITES.items()
    }
    for name in ("encode", "encode_batch", "encode_batch_fast"):
        describe[name] = describe[f"async_{name}"] = _bare_encoding
    describe |= dict.fromkeys(("decode", "decode_batch"), _decoding)
    for name in describe.keys() & vars(cls).keys():
        replace(cls, name, _watched(vars(cls)[name], describe[name]))
    for name in vars(cls).keys() & _PARTS:
        part = vars(cls)[name]
        setattr(
            cls,
            name,
            property(part.__get__, _watched(part.__set__, functools.partial(write, f"backend.{name}"))),
        )
    for name in vars(cls).keys() & ("from_file", "from_str", "from_buffer", "from_pretrained"):
        replace(cls, name, _making(getattr(cls, name)), is_static=True)
    replace(cls, "__setstate__", _making(cls.__setstate__))
    replace(cls, "__init__", _making(vars(cls).get("__init__", lambda *_, **__: None)))


def _on_tokenizers_1(module: Any) -> None:
    """A `Tokenizer` can be edited and compiled. The `CompiledTokenizer` that results is immutable."""
    editable, compiled = module.Tokenizer, module.CompiledTokenizer
    if editable in _hooked:
        return
    _hooked.add(editable)
    for name in ("encode", "encode_batch", "tokenize", "decode", "decode_tokens", "decode_stream"):
        replace(compiled, name, _watched(vars(compiled)[name], _immutable_call))
    for name in ("from_file", "from_str", "from_pretrained"):
        replace(editable, name, _making(getattr(editable, name), _new_editable), is_static=True)
    replace(editable, "__init__", _making(lambda *_, **__: None, _new_editable))
    for name in ("add_tokens", "add_special_tokens"):
        replace(editable, name, _watched(vars(editable)[name], _slow_addition))
    replace(editable, "__setattr__", _on_attributes(editable.__setattr__, _SETTINGS_BEFORE_COMPILING))
    replace(editable, "compile", _making(_watched(editable.compile, _compiling)))


def _immutable_call(compiled: Any, *_: object) -> _Intent:
    shared = _of_backend(compiled)
    shared.made["is_immutable"] = True
    return shared, (), None


def _new_editable(editable: Any, *, is_new: bool = True) -> Shared:
    shared = _slow[editable] = Shared(is_new=is_new)
    shared.made["is_uncompiled"] = True
    return shared


def _compiling(editable: Any, *_: object) -> _Intent:
    """The first time counts as loading. A program that only does that has not used its tokenizer."""
    overwrites.is_used(editable, ())
    shared = _slow.get(editable) or _new_editable(editable, is_new=False)
    was_compiled, shared.was_compiled = shared.was_compiled, True
    return (shared, (), None) if was_compiled else _NOTHING


def _new_backend(backend: Any) -> None:
    _of_backend(backend, is_new=True)


def _new_tokenizer(tokenizer: Any) -> None:
    if not hasattr(type(tokenizer), "set_truncation_and_padding"):
        _slow[tokenizer] = Shared(is_new=True)


def _making(original: Callable[..., Any], note_it: Callable[[Any], object] = _new_backend) -> Any:
    def hook(*args: Any, **options: Any) -> Any:
        made = original(*args, **options)
        with suppress(Exception):  # its first call then stands for where it was made
            note_it(args[0] if made is None else made)
        return made

    return hook
