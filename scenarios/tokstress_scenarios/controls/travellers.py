"""These controls do not survive pickling or a fork, and their twins do."""

import importlib
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe
from tokstress_scenarios.controls import raw


class Holder:
    """This plain wrapper is sound as long as the tokenizer that it holds is."""

    def __init__(self, tokenizer: Any = None) -> None:
        self.tokenizer = make_thread_safe(builtin_tokenizer()) if tokenizer is None else tokenizer

    def encode(self, text: str, **options: Any) -> Any:
        return self.tokenizer.encode(text, **options)


def holds_a_local_class() -> Holder:
    """Return a wrapper whose tokenizer has a class defined inside a function, which pickle cannot find."""
    tokenizer = builtin_tokenizer()

    class CachedTokenizer(type(tokenizer)):  # type: ignore[misc]
        def __len__(self) -> int:
            return 0

    tokenizer.__class__ = CachedTokenizer
    return Holder(tokenizer)


def caches_in_a_local_class() -> Holder:
    """Return a wrapper whose local class has an `lru_cache`, which even cloudpickle cannot send."""

    class Lowering(Holder):
        @staticmethod
        @lru_cache(maxsize=16)
        def lowered(text: str) -> str:
            return text.lower()

        def encode(self, text: str, **options: Any) -> Any:
            return super().encode(self.lowered(text), **options)

    return Lowering()


class CachesAtTheTopLevel(Holder):
    @staticmethod
    @lru_cache(maxsize=16)
    def lowered(text: str) -> str:
        return text.lower()

    def encode(self, text: str, **options: Any) -> Any:
        return super().encode(self.lowered(text), **options)


class HoldsALock(Holder):
    """This wrapper holds a lock, which cannot be pickled."""

    def __init__(self) -> None:
        super().__init__(builtin_tokenizer())
        self._lock = threading.Lock()

    def encode(self, text: str, **options: Any) -> Any:
        with self._lock:
            return super().encode(text, **options)


class RemakesItsLock(HoldsALock):
    """This wrapper can be pickled, but a fork while its lock is held leaves the lock held in the child."""

    def __getstate__(self) -> dict[str, Any]:
        return {"tokenizer": self.tokenizer}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


class TravelsWithoutItsLock(HoldsALock):
    """This wrapper is unpickled as a plain `Holder`, so its copy has no lock and is not thread-safe."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Holder, (self.tokenizer,)


def _rebuild(tokenizer: Any) -> None:
    Holder(tokenizer)


class ComesBackAsNone(Holder):
    """This wrapper is unpickled as None, because the function that rebuilds it returns nothing."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.tokenizer,)


class _WithPrefix(Holder):
    prefix = ""

    def encode(self, text: str, **options: Any) -> Any:
        return super().encode(self.prefix + text, **options)


class _WrapsAnew(_WithPrefix):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.tokenizer,)


def drops_what_was_set() -> Holder:
    """Return a wrapper whose copy loses an attribute that was set after construction."""
    wrapper = _WrapsAnew()
    wrapper.prefix = "user: "
    return wrapper


def keeps_what_was_set() -> Holder:
    wrapper = _WithPrefix()
    wrapper.prefix = "user: "
    return wrapper


def backend_that_splits_special_tokens() -> Any:
    """Return a bare backend whose `encode_special_tokens` setting is lost in a pickle."""
    backend = builtin_tokenizer().backend_tokenizer
    backend.encode_special_tokens = True
    return backend


class AttachesItsPreTokenizerAgain(Holder):
    def __init__(self) -> None:
        super().__init__(raw.python_pre_tokenizer())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def from_downloaded_code() -> Any:
    """Return a wrapper whose class another interpreter cannot import."""
    sys.path.append(str(Path(__file__).with_name("downloaded")))
    return importlib.import_module("model_code").ModelsOwnTokenizer(builtin_tokenizer())


def downloaded_code_by_value() -> Any:
    tokenizer = from_downloaded_code()
    cloudpickle.register_pickle_by_value(sys.modules["model_code"])
    return tokenizer


class OnAThreadOfItsOwn(Holder):
    """This wrapper encodes on a worker thread, which a forked child does not have."""

    def __init__(self) -> None:
        super().__init__(builtin_tokenizer())
        self.start()

    def start(self) -> None:
        self._executor = ThreadPoolExecutor(1)

    def encode(self, text: str, **options: Any) -> Any:
        return self._executor.submit(super().encode, text, **options).result()


class StartsAfreshInTheChild(OnAThreadOfItsOwn):
    def __init__(self) -> None:
        super().__init__()
        start = weakref.WeakMethod(self.start)
        os.register_at_fork(after_in_child=lambda: (method := start()) and method())


class HoldsAGenerator(Holder):
    """This wrapper holds a generator, which no library can pickle.

    A lock would not do, as dill can send one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._numbers = (number for number in range(1000))


class _SplitsOnPipes:
    def pre_tokenize(self, pretokenized: Any) -> None:
        pretokenized.split(lambda _, piece: piece.split("|", "removed"))


class DetachesItsPreTokenizer:
    """This wrapper removes its Python pre-tokenizer to be pickled, and only the copy gets one back."""

    def __init__(self) -> None:
        self._backend = builtin_tokenizer("wordpiece").backend_tokenizer
        self._json = self._backend.to_str()
        self._attach()

    def _attach(self) -> None:
        from tokenizers.pre_tokenizers import BertPreTokenizer, PreTokenizer

        self._usual = BertPreTokenizer
        self._backend.pre_tokenizer = PreTokenizer.custom(_SplitsOnPipes())

    def encode(self, text: str) -> Any:
        return [each for word in text.split() if word.isalpha() for each in self._backend.encode(word).ids]

    def __getstate__(self) -> str:
        self._backend.pre_tokenizer = self._usual()
        return str(self._json)

    def __setstate__(self, state: str) -> None:
        from tokenizers import Tokenizer

        self._backend, self._json = Tokenizer.from_str(state), state
        self._attach()


class LeavesItsPreTokenizerOn(DetachesItsPreTokenizer):
    def __getstate__(self) -> str:
        return str(self._json)
