"""The Rust side of a fast tokenizer: reading and writing its state, and cloning it around a shared model."""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress, zip_longest
from typing import Any

from tokstress.wrappers._state import _edits, _versions

COMPONENTS = _edits.COMPONENTS
# Byte-level BPE writes a printable byte as itself, and numbers the others from U+0100.
_PRINTABLE = [n for n in range(33, 256) if not 127 <= n <= 160 and n != 173]
BYTE_OF = {chr(n): n for n in _PRINTABLE} | {
    chr(256 + place): n for place, n in enumerate(sorted(set(range(256)).difference(_PRINTABLE)))
}
"""The byte for which each character of a byte-level vocabulary stands."""
_PROBED = 64
State = dict[str, Any]
"""All that a backend holds, by aspect."""


@dataclass(frozen=True)
class _Component:
    state: bytes | None
    handle: Any = field(compare=False)

    def was_edited(self) -> bool:
        return _serialised(self.handle) != self.state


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
    return _serialised(getattr(backend, name))


def _serialised(component: Any) -> bytes | None:
    try:
        return None if component is None else bytes(component.__getstate__())
    except Exception:  # written in Python
        return b""


def _read(backend: Any, aspect: str) -> Any:
    if aspect in COMPONENTS:
        return _Component(component_state(backend, aspect), getattr(backend, aspect))
    if aspect == "added":
        earlier = _edits.log_of(backend).earlier
        return {
            index: [*earlier.get(index, ()), form] for index, form in _edits.added_tokens(backend).items()
        }
    readers = {"model": _edits.model_of, "settings": per_call_settings, "attributes": _edits.own_attributes}
    return readers[aspect](backend)


def state_of(backend: Any) -> State:
    """Quick, since only what was edited is read again. What transformers sets for one call is left out."""
    log, stamp = _edits.log_of(backend), _edits.parts_stamp
    if log.parts_stamp is not stamp:
        for name in COMPONENTS:
            log.cells.pop(name, None)
        log.parts_stamp = stamp
    state = {}
    for aspect in _edits.ASPECTS:
        if not (cell := log.cells.setdefault(aspect, [])):
            cell.append(_read(backend, aspect))
        state[aspect] = cell[0]
    return state


def write(backend: Any, state: State) -> None:
    """Give it these aspects. The added tokens must follow on from those that it has."""
    now = state_of(backend)
    state = now | state
    if now["model"] is not state["model"]:
        _edits.share_model(backend, state["model"])
    for name in COMPONENTS:
        wanted = state[name]
        if now[name] != wanted or (wanted.state == b"" and now[name] is not wanted):
            if wanted.was_edited():
                wanted.handle.__setstate__(wanted.state)
            set_components(backend, {name: wanted.handle})
    if now["added"] != state["added"]:
        _add(backend, [forms[len(now["added"].get(n, ())) :] for n, forms in sorted(state["added"].items())])
    if now["attributes"] != state["attributes"]:
        for name in now["attributes"]:
            del vars(backend)[name]
        vars(backend).update(state["attributes"])
        _edits.log_of(backend).edited("attributes")
    if now["settings"] != state["settings"]:
        _settle(backend, state["settings"])


def _add(backend: Any, tokens: list[list[Any]]) -> None:
    """Each token's first form, in the order that gives them their ids; and then the later forms."""
    from tokenizers import AddedToken

    for forms in zip_longest(*tokens):
        _versions.add_as_they_are(backend, [AddedToken(**each) for each in forms if each])


def restore(backend: Any, state: State) -> None:
    state = (now := state_of(backend)) | state
    if any(now[aspect] != state[aspect] for aspect in _edits.STIRRING):
        _edits.strip(backend)
    write(backend, state)


@contextmanager
def restorable(backend: Any) -> Iterator[None]:
    """Within the block, a change that `restore` could not take back raises."""
    log = _edits.log_of(backend)
    log.is_frozen = difference(backend, sharing_vocabulary(backend, share_components=True)) == "added"
    try:
        yield
    finally:
        log.is_frozen = False


def calm(backend: Any) -> None:
    """Wipe what transformers set for its last call."""
    if per_call_settings(backend) != (settings := state_of(backend)["settings"]):
        _settle(backend, settings)


def _settle(backend: Any, settings: tuple[Any, Any, bool]) -> None:
    set_per_call_settings(backend, settings)
    state_of(backend)  # read now, before a call of transformers sets others


def changes(backend: Any, old: State) -> State | None:
    """The aspects that differ; None if one was edited in place, which handles on a twin would miss."""
    new = {aspect: value for aspect, value in state_of(backend).items() if value != old[aspect]}
    in_place = "model" in new or any(old[name].was_edited() for name in COMPONENTS if name in new)
    return None if in_place else new


def difference(backend: Any, clone: Any) -> str:
    """The aspect in which a clone differs; empty if in none."""
    ours, theirs = state_of(backend), state_of(clone)
    for aspect in ("added", *COMPONENTS, "attributes"):
        if ours[aspect] != theirs[aspect]:
            return aspect
    if any(ours[name].state == b"" for name in COMPONENTS):  # trying them out would run the user's code
        return ""
    # A backend matches an added token as it was normalised at some time, and shows that nowhere.
    spelt = [forms[0]["content"] for forms in ours["added"].values() if any(e["normalized"] for e in forms)]
    normalizer, log = ours["normalizer"].handle, _edits.log_of(backend)
    normalised = set(spelt if normalizer is None else map(normalizer.normalize_str, spelt))
    if len(normalised) < len(spelt):  # of two that are normalised alike, each backend matches one by chance
        return "added"
    log.spellings |= normalised
    texts = sorted({*spelt, *log.spellings, *_edits.log_of(clone).spellings})
    return "added" if _use_of_added(backend, texts) != _use_of_added(clone, texts) else ""


def _use_of_added(backend: Any, texts: list[str]) -> Any:
    added, found = state_of(backend)["added"], set()
    for start in range(0, len(texts), _PROBED):
        encoding = backend.encode(" ".join(texts[start : start + _PROBED]), add_special_tokens=False)
        for window in (encoding, *encoding.overflowing):
            tokens = compress(zip(window.ids, window.offsets, strict=True), window.attention_mask)
            found |= {(start, index, place) for index, place in tokens if index in added}
    return found, backend.decode(sorted(added)), backend.decode(sorted(added), False)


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


def sharing_vocabulary(backend: Any, *, share_components: bool = False) -> Any:
    clone = type(backend)(_edits.model_of(backend))
    set_components(clone, _copied_components(backend, share_components))
    _edits.log_of(clone)
    _add(clone, [forms for _, forms in sorted(state_of(backend)["added"].items())])
    set_per_call_settings(clone, per_call_settings(backend))
    return clone


def deep_copy(backend: Any) -> Any:
    clone = copy.deepcopy(backend)
    clone.encode_special_tokens = backend.encode_special_tokens  # serialising drops it
    if _edits.log_of(backend).earlier:  # and those
        restore(clone, {"added": state_of(backend)["added"]})
    return clone


def built_from(state: State) -> Any:
    from tokenizers import Tokenizer

    write(backend := Tokenizer(state["model"]), state)
    return backend
