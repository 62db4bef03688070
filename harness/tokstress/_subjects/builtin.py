"""Small real tokenizers that need no network.

Their vocabularies are computed and not trained: trainers break ties at random, and every process must
build the same subject.
"""

import string
from typing import Any

from tokstress._core.subject import BUILTINS

_WORDS = sorted(
    set(
        """a about after all and answer are as at back be before boats bread bridge by call cold come day
        down each early every first for from good harbour has have he her his in into is it keeper keeps
        last light long make market more morning new night not now of old on one or our out over rain
        river said say she small so some still stone system take text than that the their them then there
        they this three time to token two under up user was water way we were what when while who will
        wind with word you""".split()  # noqa: SIM905
    )
)
_CHARACTERS = string.ascii_letters + string.digits + string.punctuation
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def builtin_tokenizer(name: str = "bpe") -> Any:
    """Return a new built-in fast tokenizer: `bpe`, `wordpiece` or `unigram`."""
    if name not in BUILTINS:
        raise ValueError(f"no built-in tokenizer is named {name!r}; there are {', '.join(BUILTINS)}")
    from transformers import PreTrainedTokenizerFast

    backend, settings = {"bpe": _bpe, "wordpiece": _wordpiece, "unigram": _unigram}[name]()
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=512, **settings)


def _numbered(pieces: list[str]) -> dict[str, int]:
    return {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}


def _bpe() -> tuple[Any, dict[str, Any]]:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    space = "\u0120"  # how byte-level BPE writes a space
    words = [space + word for word in _WORDS]
    merges = list(dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word))))
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + [left + right for left, right in merges]
    backend = Tokenizer(models.BPE(_numbered(pieces), merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.post_processor = processors.ByteLevel(trim_offsets=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|pad|>"])
    return backend, {"eos_token": "<|endoftext|>", "pad_token": "<|pad|>", "chat_template": _CHAT_TEMPLATE}


def _wordpiece() -> tuple[Any, dict[str, Any]]:
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

    special = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    vocab = _numbered([*special.values(), *_CHARACTERS, *("##" + c for c in _CHARACTERS), *_WORDS])
    backend = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=True)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, vocab[token]) for token in ("[CLS]", "[SEP]")],
    )
    backend.decoder = decoders.WordPiece()
    return backend, {**special, "model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}


def _unigram() -> tuple[Any, dict[str, Any]]:
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

    space = "\u2581"  # how SentencePiece writes a space
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    scored = [(token, 0.0) for token in special.values()]
    scored += [(character, -8.0) for character in space + _CHARACTERS]
    scored += [(space + word, -5.0) for word in _WORDS]
    backend = Tokenizer(models.Unigram(scored, 2, False))
    backend.normalizer = normalizers.NFKC()
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.TemplateProcessing(
        single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
    )
    backend.decoder = decoders.Metaspace()
    return backend, special
