"""Steps in where transformers asks a replica's backend for encodings, so all else is still its own work."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tokstress.wrappers._blueprint import Blueprint, Replica
from tokstress.wrappers._code import is_known
from tokstress.wrappers._fast import encoder, threads
from tokstress.wrappers._fast.encoder import Encoder
from tokstress.wrappers._fast.engine import Engine, Off
from tokstress.wrappers._master import Master
from tokstress.wrappers._state import _backends, _edits

CACHE_BYTES = 64 << 20
METHODS = frozenset({"__call__", "encode", "encode_plus", "batch_encode_plus", "apply_chat_template"})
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
    """An encoder is for one blueprint, which no change outlives, so its cache cannot go stale."""

    def __init__(self, master: Master, cache_bytes: int) -> None:
        self._master, self.cache_bytes = master, cache_bytes
        self._engine: tuple[Any, Engine | None] = None, None
        """With the model and pre-tokenizer that it was built for. It is kept through other changes."""
        self._latest = master.blueprint, self._build(master.blueprint)

    def _encoder(self, blueprint: Blueprint) -> Encoder | str:
        if (latest := self._latest)[0] is not blueprint:
            with self._master.lock:
                if blueprint is not self._master.blueprint:
                    return "it is being changed"
                if (latest := self._latest)[0] is not blueprint:
                    self._latest = latest = blueprint, self._build(blueprint)
        return latest[1]

    def _build(self, blueprint: Blueprint) -> Encoder | str:
        backend = getattr(blueprint.source, "__dict__", {}).get("_tokenizer")
        if not _backends.is_backend(backend) or not hasattr(blueprint.source, "backend_tokenizer"):
            return "it is not itself a tokenizer of transformers with a Rust backend"
        if not is_known(type(blueprint.source), "__call__"):
            return "its class overrides methods of transformers"
        [original] = (
            each for each in blueprint.anatomy.backends if blueprint.twins.get(id(each), each) is backend
        )
        state = blueprint.snapshot.saved[id(original)].state
        if not blueprint.shares_vocabulary or blueprint.obstacle or state["attributes"]:
            return "its backend has code or state of the user's, or no exact copy"
        key, (built_for, built) = (state["model"], state["pre_tokenizer"]), self._engine
        try:
            made = Encoder(backend, self.cache_bytes, built if key == built_for else None)
        except Off as reason:
            return str(reason)
        self._engine = key, made.engine
        return made

    def call(self, replica: Replica, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        method = getattr(replica.root, name)
        if (
            (args and type(args[0]) is str and len(args[0]) < encoder.SHORTEST)
            or any(map(options.get, _MORE_THAN_IDS))
            or isinstance(own := self._encoder(replica.blueprint), str)
        ):
            return method(*args, **options)
        backend = replica.root._tokenizer
        try:
            state = replica.snapshot.saved[id(backend)].state
            vars(backend)["encode_batch"] = _edits.StandIn(_encode_batch, own, backend, state)
            return method(*args, **options)
        finally:
            vars(backend).pop("encode_batch", None)

    def describe(self) -> dict[str, Shortcut]:
        master = self._master
        own = f"calls take turns: {master.turns}" if master.turns else self._encoder(master.current())
        if isinstance(own, str):
            return dict.fromkeys(("engine", "cache"), Shortcut(False, own))
        why_not = own.no_engine or threads.why_not_here()
        size = f"up to {self.cache_bytes:,} bytes" if own.cache else "cache_bytes is 0"
        return {
            "engine": Shortcut(not why_not, why_not or f"fastokens {own.engine and own.engine.version}"),
            "cache": Shortcut(bool(own.cache), size),
        }

    def start_afresh(self) -> None:
        if isinstance(own := self._latest[1], Encoder) and own.cache:
            own.cache.lock = threading.RLock()


def _encode_batch(own: Encoder, backend: Any, state: _backends.State, texts: Any, /, **options: Any) -> Any:
    # Some tokenizers swap a component for the length of a call.
    if not options.get("is_pretokenized") and _backends.state_of(backend) == state:
        with suppress(Exception):  # such as for a lone surrogate; the backend says so in its own words
            if encodings := own.encodings(backend, texts, options.get("add_special_tokens", True)):
                return encodings
    return type(backend).encode_batch(backend, texts, **options)
