"""This module reads, sets and copies the backend, which is the Rust side of a fast tokenizer."""

import json
import sys
from functools import cache
from itertools import compress, groupby, zip_longest
from operator import attrgetter
from types import GetSetDescriptorType
from typing import Any

COMPONENTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
# Byte-level BPE writes a printable byte as itself, and numbers the others from U+0100.
_PRINTABLE = [n for n in range(33, 256) if not 127 <= n <= 160 and n != 173]
BYTE_OF = {chr(n): n for n in _PRINTABLE} | {
    chr(256 + place): n for place, n in enumerate(sorted(set(range(256)).difference(_PRINTABLE)))
}
"""The byte for which each character of a byte-level vocabulary stands."""
_PROBED_AT_ONCE = 64

Settings = tuple[Any, Any, bool]
"""What transformers sets anew for each call: truncation, padding, and whether special tokens are split."""
NO_SETTINGS: Settings = (None, None, False)
AddedTokens = dict[int, list[dict[str, Any]]]
"""This maps an id to each form in which its token was added, oldest first. Earlier forms still matter."""


def is_backend(value: Any) -> bool:
    # Whoever holds a backend has imported tokenizers. A Tokenizer of 1.0 has no settings, so it is none.
    cls = getattr(sys.modules.get("tokenizers"), "Tokenizer", None)
    return type(value) is cls and hasattr(cls, "enable_truncation")


def is_component(value: Any) -> bool:
    """Whether the value is a part of some backend, such as its normalizer."""
    families = ("Normalizer", "PreTokenizer", "PostProcessor", "Decoder", "Model")
    return any(
        each.__name__ in families and str(each.__module__).startswith("tokenizers")
        for each in type(value).__mro__
    )


def settings_of(backend: Any) -> Settings:
    return backend.truncation, backend.padding, backend.encode_special_tokens


def apply_settings(backend: Any, settings: Settings) -> None:
    """Write the settings that differ. We call the class's methods, since the instance's may be guarded."""
    cls, (truncation, padding, splits) = type(backend), settings
    if backend.truncation != truncation:
        if truncation:
            cls.enable_truncation(backend, **truncation)
        else:
            cls.no_truncation(backend)
    if backend.padding != padding:
        if padding:
            cls.enable_padding(backend, **padding)
        else:
            cls.no_padding(backend)
    if backend.encode_special_tokens != splits:
        backend.encode_special_tokens = splits


def component_state(backend: Any, name: str) -> bytes | None:
    """Return a component as JSON: None if the backend lacks it, and empty if it is written in Python."""
    component = getattr(backend, name)
    try:
        return None if component is None else bytes(component.__getstate__())
    except Exception:
        return b""


def python_components(backend: Any) -> list[str]:
    """Name the components that are written in Python. tokenizers gives those its base classes as types."""
    families = ("Normalizer", "PreTokenizer", "Decoder")
    return [name for name in COMPONENTS if type(getattr(backend, name, None)).__name__ in families]


def added_tokens(backend: Any, known: AddedTokens | None = None) -> AddedTokens:
    """List the added tokens. Their earlier forms come from `known`, an earlier result for this backend."""
    found: AddedTokens = {}
    for index, token in sorted(backend.get_added_tokens_decoder().items()):
        forms, form = (known or {}).get(index, []), token.__getstate__()
        forms = [each for each in forms if each["content"] == form["content"]]
        found[index] = forms if forms[-1:] == [form] else [*forms, form]
    return found


def description(backend: Any) -> Any:
    """Return all that can be edited on a backend, except for its settings and its vocabulary."""
    components = [component_state(backend, name) for name in COMPONENTS]
    return components, added_tokens(backend), model_options(backend.model)


def clone(backend: Any, added: AddedTokens, components: dict[str, Any] | None = None) -> Any:
    """Make a backend that shares the model. It gets copies of the components, unless it is given some."""
    new = type(backend)(backend.model)
    for name, component in (copied_components(backend) if components is None else components).items():
        setattr(new, name, component)
    add_all(new, added)
    apply_settings(new, settings_of(backend))
    return new


def components_of(backend: Any) -> dict[str, Any]:
    return {name: each for name in COMPONENTS if (each := getattr(backend, name)) is not None}


def copied_components(backend: Any) -> dict[str, Any]:
    """Copy a backend's components. Those that are written in Python are the user's, and stay shared."""
    from tokenizers import Tokenizer, models

    # Not every component can be pickled by itself, but each can as part of a tokenizer with no vocabulary.
    carrier, in_python = Tokenizer(models.BPE()), python_components(backend)
    for name, component in components_of(backend).items():
        if name not in in_python:
            setattr(carrier, name, component)
    return components_of(backend) | components_of(Tokenizer.from_str(carrier.to_str()))


def add_all(backend: Any, added: AddedTokens) -> None:
    """Add each token in its first form, in the order that gives it its id, and then in its later forms."""
    from tokenizers import AddedToken

    for forms in zip_longest(*added.values()):
        tokens = [AddedToken(**each) for each in forms if each]
        if _keeps_special_flag():
            backend.add_tokens(tokens)
            continue
        for special, run in groupby(tokens, attrgetter("special")):
            (backend.add_special_tokens if special else backend.add_tokens)(list(run))


@cache
def _keeps_special_flag() -> bool:
    """Whether `add_tokens` keeps a token special. In tokenizers 0.19 it does not."""
    from tokenizers import AddedToken, Tokenizer, models

    backend = Tokenizer(models.BPE())
    backend.add_tokens([AddedToken("<s>", special=True)])
    return bool(backend.get_added_tokens_decoder()[0].special)


def model_options(model: Any) -> dict[str, Any]:
    """Return all that can be set on a model, such as `dropout`."""
    names = (name for name, each in vars(type(model)).items() if type(each) is GetSetDescriptorType)
    return {name: getattr(model, name) for name in names}


def copy_of_model(backend: Any, options: dict[str, Any]) -> Any:
    """Copy a backend's model with its vocabulary, which takes a tenth of a second or more."""
    model = backend.model  # a new handle, so giving it another state leaves the backend's model alone
    if type(model).__name__ == "Unigram":  # its own parser rounds scores, which could tip a tie
        state = json.loads(model.__getstate__())
        model = type(model)(list(map(tuple, state["vocab"])), state["unk_id"], state["byte_fallback"])
    else:
        model.__setstate__(model.__getstate__())
    for name, value in options.items():
        if getattr(model, name) != value:
            setattr(model, name, value)
    return model


def treats_added_tokens_alike(backend: Any, copy: Any, added: AddedTokens) -> bool:
    """Whether a clone is exact. A backend does not show how it matches added tokens, so we try both out."""
    if added_tokens(backend) != added_tokens(copy):
        return False
    if python_components(backend):  # trying them out would run the user's code
        return True
    spelt = [forms[0]["content"] for forms in added.values()]
    normalise = str if backend.normalizer is None else backend.normalizer.normalize_str
    normalised = [normalise(f[0]["content"]) for f in added.values() if any(e["normalized"] for e in f)]
    if len(set(normalised)) < len(normalised):  # of two that are normalised alike, chance picks the match
        return False
    texts = sorted({*spelt, *map(normalise, spelt), *map(str.lower, spelt)})
    try:
        return _use_of_added(backend, texts, added) == _use_of_added(copy, texts, added)
    except Exception:  # it has no ids for such text, or its truncation wants a pair
        return True


def _use_of_added(backend: Any, texts: list[str], added: AddedTokens) -> list[Any]:
    """Return where a backend finds its added tokens, whatever its settings are, and how it decodes them."""
    seen, cls = set(), type(backend)
    for start in range(0, len(texts), _PROBED_AT_ONCE):
        for between in (" ", "a"):
            text = between.join(["", *texts[start : start + _PROBED_AT_ONCE], ""])
            encoding = cls.encode(backend, text, add_special_tokens=False)
            for window in (encoding, *encoding.overflowing):
                tokens = compress(zip(window.ids, window.offsets, strict=True), window.attention_mask)
                seen |= {(start, between, index, place) for index, place in tokens if index in added}
    return [seen, *(cls.decode(backend, list(added), skip) for skip in (True, False))]
