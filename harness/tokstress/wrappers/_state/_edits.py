"""Hears of every edit to the native objects of `tokenizers`, which take too long to compare before a call.

Their classes cannot be subclassed, and `DecodeStream` accepts no proxy, so the first pool puts a hook on
each way to edit one. The hooks change nothing for a backend that no pool has met. For one that a pool has,
they note the edit; and since its model is shared, they copy that before it is written to.
"""

import functools
import importlib
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from types import GetSetDescriptorType
from typing import Any

COMPONENTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
ASPECTS = ("model", *COMPONENTS, "added", "settings", "attributes")
"""The parts of a backend's state that are edited separately."""
_KEY = "_tokstress_log"
STIRRING = {"added", "normalizer"}
_FAMILIES = {
    "normalizers": "Normalizer",
    "pre_tokenizers": "PreTokenizer",
    "processors": "PostProcessor",
    "decoders": "Decoder",
}
_METHODS = {
    **dict.fromkeys(("add_tokens", "add_special_tokens"), ("added",)),
    **dict.fromkeys(("enable_truncation", "no_truncation", "enable_padding", "no_padding"), ("settings",)),
    **dict.fromkeys(("train", "train_from_iterator", "__setstate__"), ASPECTS),
}

stamp = object()
"""Replaced after each edit that a pool must look into."""
parts_stamp = object()
"""Replaced after a component or an added token is edited in place. It does not know whose it is."""

_installing = threading.Lock()
_native: dict[str, Any] = {}
_handles: dict[int, "Callable[[], Log | None]"] = {}
"""By the id of a model that was handed out, its backend's log. A model takes no attribute of ours."""


class StandIn(functools.partial[Any]):
    pass


class Log:
    """What is known of one backend. An edit drops an aspect's cell, so a late reader fills a dead one."""

    def __init__(self) -> None:
        self.cells: dict[str, list[Any]] = {}
        self.parts_stamp = parts_stamp
        self.lock = threading.RLock()
        """Held while tokens are added, and while a commit decides which to add."""
        self.is_master = False
        self.is_stirred = False
        """It was given a token or a normalizer. Even one that it had before can change how it matches."""
        self.is_frozen = False
        """It is leased, and could not be put back as it was after a new token or normalizer."""
        self.earlier: dict[int, list[Any]] = {}
        """By id, the forms that an added token had before it was added again. The backend keeps traces."""
        self.spellings: set[str] = set()
        """Of its added tokens, under each normalizer that it was seen with."""
        self.handles: list[Any] = []
        """Of its model, as handed out. Threads that ask at once may each get one."""
        self.backend: Any = None
        """Only once its model was handed out: before tokenizers 0.23, this cycle is never collected."""

    def allow(self, *aspects: str) -> None:
        if self.is_frozen and STIRRING.intersection(aspects):
            raise TypeError("this backend has no exact copy, so a lease could not take that change back")

    def edited(self, *aspects: str) -> None:
        global stamp
        for aspect in aspects:
            self.cells.pop(aspect, None)
        self.is_stirred |= not STIRRING.isdisjoint(aspects)
        if self.is_master:
            stamp = object()


def log_of(backend: Any) -> Log:
    install()
    log: Log = vars(backend).get(_KEY) or vars(backend).setdefault(_KEY, Log())
    return log


def _is_ours(name: str, value: Any) -> bool:
    """The `fast` strategy stands in for a method during a call."""
    return name.startswith("_tokstress") or type(value) is StandIn


def own_attributes(backend: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(backend).items() if not _is_ours(name, value)}


def model_of(backend: Any) -> Any:
    """A handle that only we hold, so that it stays on this version of the model."""
    return _native["model"].__get__(backend) if _native else backend.model


def share_model(backend: Any, model: Any) -> None:
    log = log_of(backend)
    _retire_handles(log)
    _native["model"].__set__(backend, model)
    log.edited("model")
    log.cells["model"] = [model]


def strip(backend: Any) -> None:
    """Leave it nothing but its model. There is no other way to take an added token back."""
    from tokenizers import models

    model = model_of(backend)
    type(backend).__setstate__.__wrapped__(backend, type(backend)(models.BPE()).__getstate__())
    _native["model"].__set__(backend, model)
    (log := log_of(backend)).earlier = {}
    log.edited(*ASPECTS[1:])


def _get_model(backend: Any) -> Any:
    if (log := vars(backend).get(_KEY)) is None:
        return model_of(backend)
    return log.handles[-1] if log.handles else _hand_out(log, backend, model_of(backend))


def _set_model(backend: Any, model: Any) -> None:
    _native["model"].__set__(backend, model)
    if (log := vars(backend).get(_KEY)) and model not in log.handles:
        _retire_handles(log)
        _hand_out(log, backend, model if id(model) not in _handles else model_of(backend))


def _hand_out(log: Log, backend: Any, handle: Any) -> Any:
    log.backend = backend
    key = id(handle)
    _handles[key] = weakref.ref(log, lambda _: _handles.pop(key, None))
    log.handles.append(handle)
    return handle


def _retire_handles(log: Log) -> None:
    """Whoever still holds one may go on editing it, and that must reach nobody."""
    while log.handles:
        handle, unheld = log.handles.pop(), object()
        if sys.getrefcount(handle) > sys.getrefcount(unheld):
            _unshare(handle)
        del _handles[id(handle)]


def _unshare(handle: Any) -> None:
    fields = (name for name, each in vars(type(handle)).items() if type(each) is GetSetDescriptorType)
    values = {name: getattr(handle, name) for name in fields}
    handle.__setstate__(handle.__getstate__())
    for name, value in values.items():  # serialising drops some, such as Unigram's `alpha`
        if getattr(handle, name) != value:
            object.__setattr__(handle, name, value)


def _write_model(handle: Any, name: str, value: Any) -> None:
    if (ref := _handles.get(id(handle))) is None or (log := ref()) is None:
        return object.__setattr__(handle, name, value)
    _unshare(handle)
    object.__setattr__(handle, name, value)
    _native["model"].__set__(log.backend, handle)
    return log.edited("model")


def _is_per_call() -> bool:
    """transformers sets these anew for each call, so what it leaves behind is no change."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("transformers.")


def _write_backend(backend: Any, name: str, value: Any) -> None:
    log: Log | None = vars(backend).get(_KEY)
    is_setting = name == "encode_special_tokens"
    if log is None or (is_setting and _is_per_call()):
        return object.__setattr__(backend, name, value)
    log.allow(name)
    object.__setattr__(backend, name, value)
    return log.edited("settings" if is_setting else name if name in ASPECTS else "attributes")


def added_tokens(backend: Any) -> dict[int, Any]:
    return {index: token.__getstate__() for index, token in backend.get_added_tokens_decoder().items()}


def _method_hook(name: str, method: Any) -> Any:
    aspects = _METHODS[name]

    @functools.wraps(method)
    def hook(backend: Any, /, *args: Any, **options: Any) -> Any:
        log = vars(backend).get(_KEY)
        if log is None or (aspects == ("settings",) and _is_per_call()):
            return method(backend, *args, **options)
        log.allow(*aspects)
        if name == "__setstate__":
            _retire_handles(log)
            log.earlier = {}
        elif "model" in aspects:
            _unshare(handle := _get_model(backend))
            _native["model"].__set__(backend, handle)
        with log.lock if aspects == ("added",) else nullcontext():
            before = added_tokens(backend) if aspects == ("added",) else {}
            try:
                return method(backend, *args, **options)
            finally:
                for index, form in added_tokens(backend).items() if before else ():
                    if before.get(index, form) != form:
                        log.earlier.setdefault(index, []).append(before[index])
                log.edited(*aspects)

    return hook


def _part_hook(method: Any) -> Any:
    def hook(part: Any, /, *args: Any) -> None:
        global stamp, parts_stamp
        method(part, *args)
        parts_stamp = object()
        stamp = object()

    return hook


def install() -> None:
    if "done" in _native:
        return
    library: Any = importlib.import_module("tokenizers")
    backend, families = library.Tokenizer, {getattr(library, each): base for each, base in _FAMILIES.items()}
    with _installing:
        if "done" in _native:
            return
        _native.setdefault("model", vars(backend)["model"])
        backend.model = property(_get_model, _set_model, doc=_native["model"].__doc__)
        backend.__setattr__, library.models.Model.__setattr__ = _write_backend, _write_model
        for name in _METHODS:
            setattr(backend, name, _method_hook(name, getattr(backend, name)))
        for cls in (library.AddedToken, *(getattr(module, base) for module, base in families.items())):
            cls.__setattr__ = _part_hook(cls.__setattr__)
        for module in families:
            if hasattr(module.Sequence, "__setitem__"):
                module.Sequence.__setitem__ = _part_hook(module.Sequence.__setitem__)
        _native["done"] = True
