"""This module does to ids what a backend does after its model: truncate, add special tokens, and pad."""

from array import array
from dataclasses import dataclass
from typing import Any

_PLACEHOLDERS = {"first": 2**32 - 1, "second": 2**32 - 2}
"""No vocabulary has these ids, so they show where a post-processor puts the two texts."""


@dataclass(frozen=True)
class Template:
    """A template says what a post-processor makes of one text, or of a pair."""

    parts: "list[tuple[int | array[int], bytes]]"
    """Each is the place of a text in its pair, or a special token's id; and then its type id."""
    reserved: int
    """Truncation leaves room for this many special tokens."""
    n_sequences: int


@dataclass(slots=True)
class Row:
    ids: "array[int]"
    type_ids: bytes
    attention_mask: bytes
    n_sequences: int


def template_of(backend: Any, is_pair: bool, add_special_tokens: bool) -> Template:
    """Find it out by running the backend's post-processor on texts of one token."""
    from tokenizers import models

    probe = type(backend)(models.WordLevel(_PLACEHOLDERS, unk_token="first"))
    if backend.post_processor is not None:
        probe.post_processor = backend.post_processor
    encoding = probe.encode("first", "second" if is_pair else None, add_special_tokens=add_special_tokens)
    places = {token: place for place, token in enumerate(_PLACEHOLDERS.values())}
    parts = [
        (places.get(token, array("I", [token])), bytes([type_id]))
        for token, type_id in zip(encoding.ids, encoding.type_ids, strict=True)
    ]
    reserved = probe.num_special_tokens_to_add(is_pair) if add_special_tokens else 0
    return Template(parts, reserved, encoding.n_sequences)


def row_of(texts: "list[array[int]]", template: Template, truncation: dict[str, Any] | None) -> Row | None:
    """Lay out the ids of one text or of a pair. Return None if the backend must decide."""
    if truncation:
        if template.reserved >= truncation["max_length"]:
            return None
        if sum(map(len, texts)) + template.reserved > truncation["max_length"]:
            lengths = _lengths_after_truncation(list(map(len, texts)), template.reserved, truncation)
            if lengths is None:
                return None
            keeps_start = truncation["direction"] == "right"
            texts = [
                ids[:length] if keeps_start else ids[len(ids) - length :]
                for ids, length in zip(texts, lengths, strict=True)
            ]
    ids, type_ids = array("I"), b""
    for part, type_id in template.parts:
        tokens = texts[part] if isinstance(part, int) else part
        ids += tokens
        type_ids += type_id * len(tokens)
    return Row(ids, type_ids, b"\1" * len(ids), template.n_sequences)


def _lengths_after_truncation(
    lengths: list[int], reserved: int, truncation: dict[str, Any]
) -> list[int] | None:
    """The texts are too long together. Return None where the backend raises an error."""
    room, strategy = truncation["max_length"] - reserved, truncation["strategy"]
    if len(lengths) == 1:
        return None if strategy == "only_second" else [room]
    first, second = lengths
    if strategy == "only_first":
        return [room - second, second] if second < room else None
    if strategy == "only_second":
        return [first, room - first] if first < room else None
    if room % 2 and min(lengths) >= truncation["max_length"]:
        # The longer text gets the odd token, but some releases of tokenizers stop counting at max_length.
        return None
    shorter = min(first, second, room // 2)
    return [shorter, room - shorter] if first <= second else [room - shorter, shorter]


def pad(rows: list[Row], padding: dict[str, Any]) -> None:
    width = padding["length"]
    if width is None:
        width = max(len(row.ids) for row in rows)
    if multiple := padding["pad_to_multiple_of"]:
        width += -width % multiple
    pad_id, pad_type_id = array("I", [padding["pad_id"]]), bytes([padding["pad_type_id"]])
    for row in rows:
        missing = width - len(row.ids)
        if missing <= 0:
            continue
        if padding["direction"] == "right":
            row.ids += pad_id * missing
            row.type_ids += pad_type_id * missing
            row.attention_mask += bytes(missing)
        else:
            row.ids = pad_id * missing + row.ids
            row.type_ids = pad_type_id * missing + row.type_ids
            row.attention_mask = bytes(missing) + row.attention_mask
