"""Steps in where transformers asks a replica's backend for encodings, so all else is still its own work."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from tokstress.wrappers import _backends
from tokstress.wrappers._fast import encoder, threads
from tokstress.wrappers._fast.encoder import Encoder
from tokstress.wrappers._fast.engine import Engine, Off

if TYPE_CHECKING:
    from tokstress.wrappers._pool import Blueprint, Pool, Replica

_MORE_THAN_IDS = ("return_offsets_mapping", "return_overflowing_tokens", "return_special_tokens_mask")


@dataclass(frozen=True)
class Shortcut:
    """True if it is on."""

    on: bool
    detail: str
    """What it uses, or why it is off."""

    def __bool__(self) -> bool:
        return self.on

    def __repr__(self) -> str:
        return f"{'on' if self.on else 'off'}: {self.detail}"


class Shortcuts:
    """An encoder is for one blueprint, which no change outlives, so its cache cannot go stale.

    `_lock` lets one lookup at a time build an encoder, and guards `_engine`.
    """

    def __init__(self, cache_bytes: int) -> None:
        self._cache_bytes = cache_bytes
        self._latest: tuple[Blueprint | None, Encoder | str] = None, ""
        self._engine: tuple[bytes | None, Engine | None] = None, None
        """With the pre-tokenizer that it was built for. The model of a pool with replicas never changes."""
        self._lock = threading.RLock()

    def encoder(self, backend: Any, blueprint: "Blueprint") -> Encoder | str:
        """Or why there is none."""
        if (latest := self._latest)[0] is not blueprint:
            with self._lock:
                if (latest := self._latest)[0] is not blueprint:
                    self._latest = latest = blueprint, self._build(backend, blueprint)
        return latest[1]

    def _build(self, backend: Any, blueprint: "Blueprint") -> Encoder | str:
        splitter, (built_for, built) = _backends.component_state(backend, "pre_tokenizer"), self._engine
        try:
            made = Encoder(
                backend, blueprint.added, self._cache_bytes, built if splitter == built_for else None
            )
        except Off as reason:
            return str(reason)
        self._engine = splitter, made.engine
        return made

    def call(self, replica: "Replica", function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        own = self.encoder(backend := replica.backend, replica.blueprint)
        if isinstance(own, str) or not (own.engine or own.cache):
            return function(replica.view, *args, **options)
        try:
            vars(backend)["encode_batch"] = partial(_encode_batch, own, backend)
            return function(replica.view, *args, **options)
        finally:
            vars(backend).pop("encode_batch", None)

    def describe(self, pool: "Pool") -> dict[str, Shortcut]:
        own: Encoder | str
        if pool.backend is None:
            own = "it has no Rust backend"
        elif pool.is_exposed:
            own = "its backend has been handed out, as by `backend_tokenizer`, and so may be edited unseen"
        elif not pool.has_replicas or not pool.blueprint().is_exact:
            own = "its backend has code of the user's, or no exact copy"
        else:
            own = self.encoder(pool.backend, pool.blueprint())
        if isinstance(own, str):
            return dict.fromkeys(("engine", "cache"), Shortcut(False, own))
        why_not = own.no_engine or threads.why_not_here()
        size = f"up to {self._cache_bytes:,} bytes" if own.cache else "cache_bytes is 0"
        return {
            "engine": Shortcut(not why_not, why_not or f"fastokens {own.engine and own.engine.version}"),
            "cache": Shortcut(bool(own.cache), size),
        }

    def start_afresh(self) -> None:
        self._lock = threading.RLock()
        if isinstance(own := self._latest[1], Encoder) and own.cache:
            own.cache.lock = threading.RLock()


def is_worth_a_shortcut(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    text = args[0] if args else options.get("text")
    is_short = type(text) is str and len(text) < encoder.SHORTEST
    return not (is_short or any(map(options.get, _MORE_THAN_IDS)))


def _encode_batch(own: Encoder, backend: Any, texts: Any, /, **options: Any) -> Any:
    if not options.get("is_pretokenized"):
        with suppress(Exception):  # such as for a lone surrogate; the backend says so in its own words
            if encodings := own.encodings(backend, texts, options.get("add_special_tokens", True)):
                return encodings
    return type(backend).encode_batch(backend, texts, **options)
