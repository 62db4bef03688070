"""Real tokenizers that are unsafe to share as they are. Any strategy makes the sound twin."""

import string
from typing import Any

from tokstress.scenarios import builtin_tokenizer


def shared() -> Any:
    """One fast tokenizer for everybody."""
    return builtin_tokenizer("bpe")


def translator() -> Any:
    """NLLB's tokenizer over an alphabet. It swaps its post-processor for the target language."""
    from transformers import NllbTokenizer

    pieces = ["<s>", "<pad>", "</s>", "<unk>", "\u2581", *string.ascii_letters, *string.punctuation]
    return NllbTokenizer(
        vocab={piece: index for index, piece in enumerate(pieces)},
        merges=[],
        extra_special_tokens=["eng_Latn", "fra_Latn"],
        src_lang="eng_Latn",
        tgt_lang="fra_Latn",
    )


class _SplitOnSpaces:
    def pre_tokenize(self, pretokenized: Any) -> None:
        pretokenized.split(lambda _, text: text.split(" ", "removed"))


def python_pre_tokenizer() -> Any:
    """One call waits for the GIL with the backend locked, and another for the backend with the GIL held."""
    from tokenizers.pre_tokenizers import PreTokenizer

    tokenizer = builtin_tokenizer("wordpiece")
    tokenizer.backend_tokenizer.pre_tokenizer = PreTokenizer.custom(_SplitOnSpaces())
    return tokenizer
