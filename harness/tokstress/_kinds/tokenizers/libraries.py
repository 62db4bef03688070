"""The kinds for tokenizers from outside Hugging Face, each with the calls that its library takes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.subject import Profile
from tokstress._subjects import kinds
from tokstress._subjects.classes import extends
from tokstress._subjects.kind import BuiltInKind, Samples


class OtherLibrary(BuiltInKind):
    """A tokenizer from a library that has none of transformers' options."""

    def describe(self, profile: Profile) -> Profile:
        return replace(profile, root="tokenizer", has_costly_calls=True)


class Tiktoken(OtherLibrary):
    name = "tiktoken"

    def claims(self, subject: Any) -> bool:
        return extends(subject, "tiktoken", "Encoding")

    def calls(self, s: Samples) -> Iterator[Call]:
        for method, plain, special in (
            ("encode", s.text, s.special_text),
            ("encode_to_numpy", s.text, s.special_text),
            ("encode_batch", s.texts, [s.special_text]),
        ):
            yield Call(method, (plain,))
            yield Call(method, (special,), {"allowed_special": "all"})
            yield Call(method, (special,), {"disallowed_special": []})
        yield Call("encode_ordinary", (s.text,))
        yield Call("encode_ordinary_batch", (s.texts,))
        yield Call("encode_single_token", ("a",))
        yield from (
            Call(f"decode{each}", (s.ids,)) for each in ("", "_bytes", "_tokens_bytes", "_with_offsets")
        )
        yield from (Call(f"decode{each}_batch", ([s.ids, s.ids[:3]],)) for each in ("", "_bytes"))
        yield Call("decode_single_token_bytes", (s.ids[0],))


class SentencePiece(OtherLibrary):
    name = "sentencepiece"

    def claims(self, subject: Any) -> bool:
        return extends(subject, "sentencepiece", "SentencePieceProcessor")

    def calls(self, s: Samples) -> Iterator[Call]:
        for method in ("encode", "encode_as_ids", "encode_as_pieces"):
            yield from (Call(method, (each,)) for each in (s.text, s.texts))
            yield from (Call(method, (s.text,), {flag: True}) for flag in ("add_bos", "add_eos", "reverse"))
        yield Call("normalize", (s.text,))
        yield from (Call(method, (s.ids,)) for method in ("decode", "decode_ids", "id_to_piece"))
        yield Call("decode", ([s.ids, s.ids[:3]],))
        yield from (Call(method, (s.tokens,)) for method in ("decode_pieces", "piece_to_id"))


class Mistral(OtherLibrary):
    name = "mistral-common"

    def claims(self, subject: Any) -> bool:
        return extends(subject, "mistral_common", "MistralTokenizer")

    def calls(self, s: Samples) -> Iterator[Call]:
        system, reply = ({"role": role, "content": s.other_text} for role in ("system", "assistant"))
        tool = {"name": "forecast", "description": s.other_text, "parameters": {"type": "object"}}
        for request in (
            {"messages": s.messages},
            {"messages": [system, *s.messages, reply, *s.messages]},
            {"messages": s.messages, "tools": [{"type": "function", "function": tool}]},
        ):
            yield Call("encode_chat_completion", (request,))
        yield Call("encode_fim", ({"prompt": s.text, "suffix": s.other_text},))
        yield Call("decode", (s.ids,))


def is_another_librarys(profile: Profile) -> bool:
    return isinstance(kinds.named(profile.kind), OtherLibrary)
