"""Tokenizers on which a small slip in splitting or merging changes the ids, and texts that invite one."""

import random
from itertools import product

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from tokstress.wrappers._fast.bpe import PATTERNS

SPLITS = ["GPT-2", "SmolLM", *PATTERNS]
BITS = [
    *"aAbZsStT'''1207.,!/-_<>|  \n\n\r\t",
    *"\x00\x04\x1c\x7f\x85\xa0\xb2\xbd\xe9\u0130\u017f\u01c5\u02b0\u0301\u0323",
    *"\u0416\u0436\u0661\u093f\u1100\u1161\u180e\u2003\u200b\u200d\u2028\u212a\u212b\u2167\u3000\u3002\u3042",
    *"\u4e2d\ufe0f\ufeff\ufffd\U0001f600\U0001f3fd\U0001fae8\U00020000\U0001e4d0\U00011f50",
    *("'ll", "'LL", "'re", "'Ve", "'d", "'m", "   ", "\r\n", "1234567", " the", "Hello", "WORLD"),
]


def sensitive(split="GPT-2", seed=0):
    """Every two bytes merge, in a random order, so a word that is split elsewhere gets other ids."""
    rng, letters = random.Random(seed), sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = rng.sample(pairs := list(product(letters, letters)), len(pairs))
    vocabulary = {each: n for n, each in enumerate([*letters, *map("".join, merges)])}
    backend = Tokenizer(models.BPE(vocabulary, merges))
    first = [pre_tokenizers.Digits(individual_digits=True)] * (split == "SmolLM")
    first += [pre_tokenizers.Split(Regex(PATTERNS[split]), "isolated")] if split in PATTERNS else []
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=split not in PATTERNS)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*first, last]) if first else last
    if split == "Qwen 2":
        backend.normalizer = normalizers.NFC()
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "</s>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend)


def tangled(seed):
    """Added tokens that overlap, strip, are normalised or need a whole word, on one of several pipelines."""
    rng = random.Random(seed)
    letters = sorted({*pre_tokenizers.ByteLevel.alphabet(), "\u2581", "?"})
    merges = [(a, b) for a in "ab<>\u0120\u2581" for b in "ab<>\u0120\u2581"]
    rng.shuffle(merges)
    vocabulary = {each: n for n, each in enumerate([*letters, *map("".join, merges)])}
    backend = Tokenizer(models.BPE(vocabulary, merges, unk_token="?", ignore_merges=rng.random() < 0.3))
    backend.pre_tokenizer = rng.choice(
        [pre_tokenizers.ByteLevel(add_prefix_space=rng.random() < 0.2)] * 3
        + [pre_tokenizers.Metaspace(prepend_scheme=rng.choice(["first", "always", "never"]))]
    )
    others = [normalizers.NFC(), normalizers.Lowercase(), normalizers.Strip(), normalizers.Prepend("\u2581")]
    if rng.random() < 0.5:
        backend.normalizer = rng.choice([*others, others[0]])
    for content in rng.sample(TOKENS, rng.randint(1, 5)):
        flags = {each: rng.random() < 0.15 for each in ("single_word", "lstrip", "rstrip")}
        # tokenizers panics on a token that is normalised to nothing
        token = AddedToken(content, normalized=rng.random() < 0.4 and not content.isspace(), **flags)
        rng.choice([backend.add_tokens, backend.add_special_tokens])([token])
    if rng.random() < 0.5:
        single = rng.choice(["a $A", "a $A b", "$A b b", "$A:1 b", "$A a $A"])
        special = [(each, vocabulary[each]) for each in "ab"]
        backend.post_processor = processors.TemplateProcessing(single=single, special_tokens=special)
    names = ["input_ids", "token_type_ids", "attention_mask"]
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=names)


TOKENS = ["<a>", "<b>", "<a><b>", "a><", "<A>", "ab", " <a>", "\n", "  ", "<a", "\xe9", "e\u0301", ">"]


def text(rng, bits=BITS, most=40):
    return "".join(rng.choices(bits, k=rng.randint(0, most)))
