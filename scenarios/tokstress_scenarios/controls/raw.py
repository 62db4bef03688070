"""These real tokenizers are unsafe to share as they are. Wrapping one in a strategy makes its sound twin."""

import string
from typing import Any

from tokstress.scenarios import builtin_tokenizer


def shared() -> Any:
    """Return a plain fast tokenizer, for all threads to share."""
    return builtin_tokenizer("bpe")


def translator() -> Any:
    """Return a tiny NLLB tokenizer, which swaps its post-processor whenever it changes language."""
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    pieces = ["<s>", "<pad>", "</s>", "<unk>", "\u2581", *string.ascii_letters, *string.punctuation]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    codes = ["eng_Latn", "fra_Latn"]
    languages = {"src_lang": codes[0], "tgt_lang": codes[1]}
    if not transformers.__version__.startswith("4."):
        return transformers.NllbTokenizer(vocab=vocab, merges=[], extra_special_tokens=codes, **languages)
    # In transformers 4 the fast tokenizer is a class of its own, and cannot build a backend from a
    # vocabulary.
    backend = Tokenizer(models.BPE(vocab, [], unk_token="<unk>", fuse_unk=True))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return transformers.NllbTokenizerFast(
        tokenizer_object=backend, additional_special_tokens=codes, **languages
    )


class _SplitOnSpaces:
    def pre_tokenize(self, pretokenized: Any) -> None:
        pretokenized.split(lambda _, text: text.split(" ", "removed"))


def python_pre_tokenizer() -> Any:
    """Return a tokenizer with a Python pre-tokenizer, on which two threads can deadlock.

    One call waits for the GIL with the backend locked, while another waits for the backend with the GIL held.
    """
    from tokenizers.pre_tokenizers import PreTokenizer

    tokenizer = builtin_tokenizer("wordpiece")
    tokenizer.backend_tokenizer.pre_tokenizer = PreTokenizer.custom(_SplitOnSpaces())
    return tokenizer
