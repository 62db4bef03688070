"""The shortcuts step in where transformers asks a backend for encodings. All else is still its own work."""

import sys
import threading
from dataclasses import dataclass
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._fast import encoder, threads
from tokstress.wrappers._fast.encoder import Encoder
from tokstress.wrappers._fast.encodings import Batch
from tokstress.wrappers._fast.engine import Engine
from tokstress.wrappers._fast.native import Off
from tokstress.wrappers._replicas import Blueprint, Replica

_MORE_THAN_IDS = ("return_offsets_mapping", "return_overflowing_tokens", "return_special_tokens_mask")
_MAY_UNDO_TENSORS = ("tokenizer_kwargs", "sanitize_control_tokens")
_BASE_MODULES = ("transformers.tokenization_utils_tokenizers", "transformers.tokenization_utils_fast")


@dataclass(frozen=True)
class Shortcut:
    """This says whether one shortcut is on, and is true if it is."""

    on: bool
    detail: str
    """What it uses, or why it is off."""

    def __bool__(self) -> bool:
        return self.on

    def __repr__(self) -> str:
        return f"{'on' if self.on else 'off'}: {self.detail}"


def all_off(reason: str) -> dict[str, Shortcut]:
    return dict.fromkeys(("engine", "cache"), Shortcut(False, reason))


class Shortcuts:
    """This holds a pool's encoder. Each change to the tokenizer brings a new one, so no cache goes stale.

    `_lock` lets one lookup at a time build an encoder, and guards `_engine`.
    """

    def __init__(self, cache_bytes: int) -> None:
        self._cache_bytes = cache_bytes
        self._fewest_characters, self._needs_a_seat = encoder.SHORTEST, False
        self._latest: tuple[Blueprint | None, Encoder | str] = None, ""
        self._engine: tuple[bytes | None, Engine | str] | None = None
        """A pre-tokenizer, and its engine or why it has none. The model never changes under replicas."""
        self._lock = threading.RLock()

    def encoder(self, backend: Any, blueprint: Blueprint) -> Encoder | str:
        """Return the encoder for this version of the backend, or the reason why there is none."""
        if (latest := self._latest)[0] is not blueprint:
            with self._lock:
                if (latest := self._latest)[0] is not blueprint:
                    self._latest = latest = blueprint, self._build(backend, blueprint)
        return latest[1]

    def _build(self, backend: Any, blueprint: Blueprint) -> Encoder | str:
        if getattr(backend.model, "dropout", None) or getattr(backend.model, "alpha", None):
            return "it samples, so one text has many encodings"
        pre_tokenizer = _backends.component_state(backend, "pre_tokenizer")
        if self._engine is None or self._engine[0] != pre_tokenizer:
            try:
                self._engine = pre_tokenizer, Engine(backend)
            except Off as reason:
                self._engine = pre_tokenizer, str(reason)
        made = Encoder(backend, blueprint.added, self._cache_bytes, self._engine[1])
        self._fewest_characters = made.fewest_characters
        self._needs_a_seat = made.engine is not None and made.engine.adapter.keeps_tables
        return made

    def may_help(self, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
        """Tell from a call's arguments, at almost no cost, whether a shortcut is worth looking for."""
        text = args[0] if args else options.get("text")
        if type(text) is str and len(args) < 2 and "text_pair" not in options:
            if len(text) < self._fewest_characters:
                return False
            # Such a thread would look for the shortcut, only to be turned away by the engine.
            if len(text) < encoder.SHORTEST and self._needs_a_seat and not threads.has_a_seat():
                return False
        return not any(map(options.get, _MORE_THAN_IDS))

    def call(self, replica: Replica, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Run a method of the tokenizer on a replica, with the encoder in place of `encode_batch`."""
        backend = replica.backend
        own = self.encoder(backend, replica.blueprint)
        if isinstance(own, str) or not (own.engine or own.cache):
            return function(replica.view, *args, **options)
        as_arrays = _stacks_arrays(replica.view, options)
        batches: list[Batch] = []

        def encode_batch(inputs: Any, /, **given: Any) -> Any:
            try:
                adds = given.get("add_special_tokens", True)
                batch = None if given.get("is_pretokenized") else own.batch(backend, inputs, adds)
            except Exception:  # such as for a lone surrogate, of which the backend then tells
                batch = None
            if batch is None:
                return type(backend).encode_batch(backend, inputs, **given)
            if as_arrays and batch.is_rectangular():
                batches.append(batch)
                batch.matrices = {}
            return batch.encodings()

        try:
            vars(backend)["encode_batch"] = encode_batch
            return function(replica.view, *args, **options)
        finally:
            vars(backend).pop("encode_batch", None)
            for batch in batches:  # the caller gets lists from `encodings`, as from real ones
                batch.matrices = None

    def describe(self, backend: Any, blueprint: Blueprint) -> dict[str, Shortcut]:
        own = self.encoder(backend, blueprint)
        if isinstance(own, str):
            return all_off(own)
        why_not = own.why_no_engine or threads.why_not_here()
        library = own.engine.adapter.library if own.engine else ""
        size = f"up to {self._cache_bytes:,} bytes" if own.cache else "cache_bytes is 0"
        return {
            "engine": Shortcut(not why_not, why_not or library),
            "cache": Shortcut(bool(own.cache), size),
        }

    def start_afresh(self) -> None:
        """Replace the locks after a fork, since the threads that held them are gone."""
        self._lock = threading.RLock()
        if isinstance(own := self._latest[1], Encoder) and own.cache:
            own.cache.lock = threading.RLock()


def _stacks_arrays(tokenizer: Any, options: dict[str, Any]) -> bool:
    """Whether all that transformers will do with the rows is make int64 tensors, which arrays speed up."""
    kind = options.get("return_tensors")
    if not isinstance(kind, str) or kind not in ("pt", "np") or any(map(options.get, _MAY_UNDO_TENSORS)):
        return False
    if getattr(tokenizer._convert_encoding, "__module__", None) not in _BASE_MODULES:
        return False
    if kind == "np":
        return True
    # A tensor that is made from an array ignores torch's default device.
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.empty(0).is_cpu)
