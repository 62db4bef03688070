"""The Rust side of a fast tokenizer: cloning it around a shared vocabulary, and reading its settings."""

import copy
import sys
from typing import Any

from tokstress.wrappers import _versions

COMPONENTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_LARGE_COMPONENT = 16_384


def is_backend(value: Any) -> bool:
    # Not imported here: whoever holds a backend has done that.
    return issubclass(type(value), getattr(sys.modules.get("tokenizers"), "Tokenizer", ()))


def per_call_settings(backend: Any) -> tuple[Any, Any, bool]:
    """What transformers sets anew for each call."""
    return backend.truncation, backend.padding, backend.encode_special_tokens


def set_per_call_settings(backend: Any, settings: tuple[Any, Any, bool]) -> None:
    truncation, padding, backend.encode_special_tokens = settings
    backend.enable_truncation(**truncation) if truncation else backend.no_truncation()
    backend.enable_padding(**padding) if padding else backend.no_padding()


def component_state(backend: Any, name: str) -> bytes | None:
    component = getattr(backend, name)
    try:
        return None if component is None else bytes(component.__getstate__())
    except Exception:  # written in Python
        return b""


def next_id(backend: Any) -> int:
    """The id of the next token to be added. Asking whether it is taken is the quick way to notice one.

    `get_vocab_size()` is not: before tokenizers 0.23 it builds the whole vocabulary.
    """
    return int(max(backend.get_vocab_size(False), max(backend.get_added_tokens_decoder(), default=-1) + 1))


def small_components(backend: Any) -> list[str]:
    """Those that are quick to serialise. A normalizer with a precompiled table is not."""
    return [name for name in COMPONENTS if len(component_state(backend, name) or b"") < _LARGE_COMPONENT]


def lasting_state(backend: Any) -> tuple[Any, ...]:
    """Everything but the per-call settings and the model's own tables."""
    added = {index: token.__getstate__() for index, token in backend.get_added_tokens_decoder().items()}
    states = [component_state(backend, name) for name in COMPONENTS]
    return type(backend.model), backend.get_vocab_size(False), added, *states


def set_components(backend: Any, components: dict[str, Any]) -> None:
    for name, component in components.items():
        if component is not None:
            setattr(backend, name, component)
        elif getattr(backend, name) is not None:
            _versions.remove_component(backend, name)


def _copied_components(backend: Any, share_python: bool) -> dict[str, Any]:
    """Copied and not shared, because some tokenizers edit a component in place during a call."""
    from tokenizers import Tokenizer, models

    originals = {name: getattr(backend, name) for name in COMPONENTS}
    shared = {
        name: originals[name] for name in COMPONENTS if share_python and component_state(backend, name) == b""
    }
    # Not every component can be pickled by itself, but each can as part of a tokenizer with no vocabulary.
    carrier = Tokenizer(models.BPE())
    set_components(carrier, {name: each for name, each in originals.items() if name not in shared})
    carrier = Tokenizer.from_str(carrier.to_str())
    return {name: getattr(carrier, name) for name in COMPONENTS} | shared


def furnish(backend: Any, like: Any, *, share_components: bool = False) -> Any:
    """Give `backend` the components, added tokens and settings of `like`."""
    set_components(backend, _copied_components(like, share_components))
    added = sorted(like.get_added_tokens_decoder().items())
    _versions.add_as_they_are(backend, [token for _, token in added])
    set_per_call_settings(backend, per_call_settings(like))
    return backend


def sharing_vocabulary(backend: Any, *, share_components: bool = False) -> Any:
    return furnish(type(backend)(backend.model), backend, share_components=share_components)


def deep_copy(backend: Any) -> Any:
    clone = copy.deepcopy(backend)
    clone.encode_special_tokens = backend.encode_special_tokens  # serialising drops it
    return clone
