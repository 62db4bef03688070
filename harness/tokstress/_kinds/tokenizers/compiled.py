"""The `CompiledTokenizer` of tokenizers 1.0: loading one, its calls, and the same calls in transformers."""

import pickle
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tokstress._core import values
from tokstress._core.calls import CALL, Call
from tokstress._kinds.tokenizers.libraries import OtherLibrary
from tokstress._subjects.kind import Samples
from tokstress._tracing.anatomy import is_compiled, is_tokenizer_class


def _option(class_name: str, arguments: tuple[Any, ...], shown: str) -> dict[str, str]:
    """An instance of a class of tokenizers, as the argument of a `Call`.

    The pickle is put together by hand, because this process may have another version of tokenizers.
    """
    function = pickle.GLOBAL + f"tokenizers\n{class_name}\n".encode()
    call = function + pickle.dumps(arguments, 0).removesuffix(pickle.STOP) + pickle.REDUCE + pickle.STOP
    return {values.MARK: f"{class_name}({shown})", "pickle": b64encode(call).decode()}


_MAX_LENGTH = 8
_TRUNCATION = _option("Truncation", (_MAX_LENGTH,), str(_MAX_LENGTH))
_PADDING = _option("Padding", ("right", 0, 0, "[PAD]", 160), "length=160")


def calls_with_options(s: Samples) -> Iterator[Call]:
    """The calls whose options only tokenizers 1.0 has. A wrapper may pass them on, so it gets them too."""
    yield Call("encode", (s.text,), {"truncation": _TRUNCATION})
    yield Call("encode", (s.text,), {"padding": _PADDING})
    yield Call("encode", (s.special_text,), {"encode_special_tokens": True})
    yield Call("encode_batch", (s.texts,), {"truncation": _TRUNCATION})
    yield Call("encode_batch", (s.texts,), {"padding": _PADDING})


class Compiled(OtherLibrary):
    name = "tokenizers-1"

    def claims(self, subject: Any) -> bool:
        return is_compiled(subject)

    def calls(self, s: Samples) -> Iterator[Call]:
        yield Call("encode", (s.text,))
        yield Call("encode", (s.text,), {"add_special_tokens": False})
        yield Call("encode", (s.special_text,))
        yield Call("encode_batch", (s.texts,))
        yield Call("encode_batch", ([[s.text, s.other_text]],))
        yield from calls_with_options(s)
        # `decode` and `tokenize` have other defaults in transformers, which is no difference in ids. So
        # `skip_special_tokens` goes by position, where shrinking cannot drop it; and `tokenize`, which only
        # looks up what `encode` gives, gets a text that is not compared with a reference.
        yield from (Call("decode", (s.ids, skips_special_tokens)) for skips_special_tokens in (True, False))
        yield Call("tokenize", (s.mixed_text,))
        yield Call("decode_tokens", (s.ids,))
        yield Call("id_to_token", (s.ids[0],))
        yield Call("token_to_id", (s.tokens[0],))


def translated_for(subject: Any, call: Call) -> Call:
    """A call of tokenizers 1.0, in the form that means the same to a tokenizer of transformers.

    Any other call or subject is left alone. So is `Padding`, whose pad id transformers does not take.
    """
    if not is_tokenizer_class(subject.__class__):
        return call
    options = dict(call.options)
    if options.get("truncation") == _TRUNCATION:
        options |= {"truncation": True, "max_length": _MAX_LENGTH}
    if "encode_special_tokens" in options:
        options["split_special_tokens"] = options.pop("encode_special_tokens")
    if call.method == "encode_batch" and not hasattr(subject, "encode_batch"):
        return replace(call, method=CALL, options=options)
    return replace(call, options=options)
