"""The kinds for Hugging Face tokenizers, wrappers and processors, with the calls that they usually take."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tokstress._core.calls import CALL, Call
from tokstress._core.subject import Profile
from tokstress._kinds.tokenizers import compiled
from tokstress._kinds.tokenizers.operations import DECODE_STREAM
from tokstress._subjects import kinds
from tokstress._subjects.invoke import held_tokenizer
from tokstress._subjects.kind import BuiltInKind, Samples

TOKENIZER = kinds.UNCLAIMED
PROCESSOR = "processor"


class Tokenizer(BuiltInKind):
    """The kind of any subject that no other kind claims. Calling the subject then shows if that was right."""

    name = TOKENIZER

    def claims(self, subject: Any) -> bool:
        return False

    def calls(self, samples: Samples) -> Iterator[Call]:
        return _usual(samples)


class Processor(Tokenizer):
    name = PROCESSOR

    def claims(self, subject: Any) -> bool:
        return held_tokenizer(subject) is not None

    def describe(self, profile: Profile) -> Profile:
        return replace(profile, forwards_unknown_methods=True)

    def calls(self, samples: Samples) -> Iterator[Call]:
        yield from _usual(samples)
        yield Call(CALL, (samples.text,), {"text_kwargs": {"truncation": True, "max_length": 8}})
        yield Call(CALL, (samples.text,), {"common_kwargs": {"return_tensors": "np"}})
        if samples.image_token is not None:
            yield Call(CALL, (samples.image_token + samples.other_text,), {"images": samples.image})


def _usual(s: Samples) -> Iterator[Call]:
    cut = {"truncation": True, "max_length": 8}
    padded = {"padding": "max_length", "max_length": 160}
    split = {"split_special_tokens": True}
    batch = s.texts
    for method in (CALL, "encode", "tokenize"):
        yield Call(method, (s.text,))
        yield Call(method, (s.text,), cut)
        yield Call(method, (s.text,), padded)
        yield Call(method, (s.special_text,), split)
        yield Call(method, (s.special_text,))
    for method in (CALL, "encode"):
        yield Call(method, (s.text,), {"add_special_tokens": False})
    yield Call(CALL, (batch,))
    yield Call(CALL, (s.text, s.other_text), {"return_offsets_mapping": True})
    yield Call(CALL, (s.text,), {**cut, "stride": 2, "return_overflowing_tokens": True})
    yield Call(CALL, (batch,), {"padding": True, "padding_side": "left", "pad_to_multiple_of": 16})
    yield Call(CALL, (), {"text_target": s.text})
    yield Call(CALL, (batch,), {"padding": True, "return_tensors": "np"})
    if s.torch_loaded:
        yield Call(CALL, (batch,), {"padding": True, "return_tensors": "pt"})
    for method, text in (("encode_plus", s.text), ("batch_encode_plus", batch), ("batch_encode", batch)):
        yield Call(method, (text,))
        yield Call(method, (text,), cut)
    yield Call("encode_batch", (batch,))
    yield Call("encode_batch", (batch,), cut)
    for options in ({}, cut, {"tokenize": False, "add_generation_prompt": True}):
        yield Call("apply_chat_template", (s.messages,), options)
    yield Call("encode_message_with_chat_template", (s.messages[0],))
    yield Call("get_prompt_ids", (s.text,))
    for method, ids in (("decode", s.ids), ("batch_decode", [s.ids, s.ids[:3]]), ("decode_batch", [s.ids])):
        yield Call(method, (ids,))
        yield Call(method, (ids,), {"skip_special_tokens": method != "decode_batch"})
    yield Call("pad", ({"input_ids": [s.ids, s.ids[:3]]},))
    yield Call("convert_ids_to_tokens", (s.ids,))
    yield Call("convert_tokens_to_ids", (s.tokens,))
    yield Call("convert_tokens_to_string", (s.tokens,))
    yield Call("id_to_token", (s.ids[0],))
    yield Call("token_to_id", (s.tokens[0],))
    yield Call("get_special_tokens_mask", (s.ids,), {"already_has_special_tokens": True})
    yield Call("num_special_tokens_to_add", (False,))
    yield Call(DECODE_STREAM, (s.ids,))
    if s.holds_compiled:
        yield from compiled.calls_with_options(s)


def ids_in(value: Any) -> list[int]:
    """Return the token ids in an encoding of any shape. For a batch, return those of its first row."""
    if isinstance(value, dict):
        return ids_in(
            next((value[key] for key in ("input_ids", "ids", "values", "tokens") if key in value), None)
        )
    if isinstance(value, list) and value:
        return value if all(type(each) is int for each in value) else ids_in(value[0])
    return []
