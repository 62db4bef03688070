"""`protect`: puts the guard on the classes of transformers, and so on every tokenizer in the process."""

import functools
import threading
import weakref
from threading import get_ident
from typing import Any

from tokstress.wrappers import _hooks, _kinds
from tokstress.wrappers._guard import Need, guard_of
from tokstress.wrappers._hooks import SETTER, Cured

_lock = threading.RLock()
"""It guards `_hooked` and `_is_on`, and is never held during an import."""
_hooked: "weakref.WeakSet[type]" = weakref.WeakSet()
_is_on = False


def protect() -> None:
    """Make every tokenizer of transformers in this process thread-safe, those already made included.

    Nothing is copied. Calls with equal truncation and padding run side by side, and others wait their turn.
    Each call is made safe, and not a sequence of them, such as setting `padding_side` and then calling.
    With tokenizers 1.0 and no working transformers there is nothing to protect, and this does nothing.
    """
    global _is_on
    if _is_on or _kinds.has_only_compiled_tokenizers():
        return
    from transformers.tokenization_utils_base import PreTrainedTokenizerBase

    with _lock:
        if PreTrainedTokenizerBase not in _hooked:
            _hook_base(PreTrainedTokenizerBase)
        pending = [PreTrainedTokenizerBase]
        while pending:
            _hook_with_bases(cls := pending.pop())
            pending += type.__subclasses__(cls)
        _is_on = True


def is_on() -> bool:
    """Whether `protect` has been called in this process."""
    return _is_on


def _hook_base(base: Any) -> None:
    originals = {name: vars(base).get(name) for name in ("__setattr__", "__delattr__", "__init_subclass__")}

    def bind(owner: Any, name: str) -> Any:
        if (original := originals[name]) is None:
            return getattr(super(base, owner), name)
        return original.__get__(None, owner) if isinstance(owner, type) else original.__get__(owner)

    def __init_subclass__(cls: type, /, **options: Any) -> None:
        bind(cls, "__init_subclass__")(**options)
        _hook_with_bases(cls)

    for name, hook in _hooks.attribute_hooks(bind).items():
        setattr(base, name, functools.wraps(getattr(base, name))(hook))
    base.__init_subclass__ = classmethod(__init_subclass__)


def _hook_with_bases(cls: type) -> None:
    """Hook a class and its bases, such as the mixin that has `add_tokens` in transformers 4."""
    if issubclass(cls, Cured):
        return
    with _lock:
        for owner in cls.__mro__:
            if owner not in _hooked:
                _hooked.add(owner)
                _hook_class(owner)


def _hook_class(owner: Any) -> None:
    main_encoder, members = _hooks.main_encoder(owner), dict(vars(owner))
    if main_encoder:
        setattr(owner, main_encoder, _guarded_encoder(main_encoder, members.pop(main_encoder)))
        del members[SETTER]  # every call would pay for a hook here, and only some subclasses need one
    elif _sets_the_backend_itself(owner) and SETTER not in members:
        hook = _hooks.setting_hook(lambda tokenizer: getattr(super(owner, tokenizer), SETTER))
        setattr(owner, SETTER, functools.wraps(getattr(owner, SETTER))(hook))
    for name, member in members.items():
        if hasattr(member, "__get__") and (hook := _hooks.hook_for(owner, name, member.__get__)):
            setattr(owner, name, hook)


def _sets_the_backend_itself(cls: type) -> bool:
    """Whether a class of transformers may set the backend in its own encoder, as LayoutLM's tokenizer does.

    A user's class needs no hook for that, because its encoders run alone.
    """
    return _hooks.is_of_transformers(cls) and hasattr(cls, SETTER) and _hooks.encodes_in_its_own_way(cls)


def _guarded_encoder(name: str, original: Any) -> Any:
    @functools.wraps(original)
    def hook(*args: Any, **options: Any) -> Any:
        tokenizer = args[0]
        if issubclass(type(tokenizer), Cured):
            return original(*args, **options)
        guard = guard_of(tokenizer)
        if (hold := guard.holds.get(get_ident())) is None:
            return guard.run(Need.LOOKUP, tokenizer, hook, args, options)
        return _hooks.encode_on_backend(guard, hold, tokenizer._tokenizer, name, original, args, options)

    return hook
