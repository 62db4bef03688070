"""These are faster replacements for a built-in tokenizer.

Their faults show in a comparison with the original.
"""

from typing import Any

from tokstress.scenarios import builtin_tokenizer


class CachesPrefixes:
    """This tokenizer reuses the ids of a cached prefix, although tokens may merge across the prefix's end."""

    def __init__(self) -> None:
        self._tok, self._known = builtin_tokenizer(), dict[str, list[int]]()

    def encode(self, text: str) -> list[int]:
        prefix = max(filter(text.startswith, self._known), key=len, default="")
        ids: list[int] = self._known.get(prefix, []) + self._tok.encode(text[len(prefix) :])
        if self._may_end(text):
            self._known[text] = list(ids)
        return ids

    def _may_end(self, text: str) -> bool:
        return True


class CachesUpToASpecialToken(CachesPrefixes):
    def _may_end(self, text: str) -> bool:
        return text.endswith(tuple(self._tok.all_special_tokens))


class IgnoresAnOption:
    """This tokenizer leaves `split_special_tokens` out of its cache key."""

    def __init__(self) -> None:
        self._tok, self._known = builtin_tokenizer(), dict[object, list[int]]()

    def encode(self, text: str, split_special_tokens: bool = False) -> list[int]:
        if (key := self._key(text, split_special_tokens)) not in self._known:
            self._known[key] = self._tok.encode(text, split_special_tokens=split_special_tokens)
        return list(self._known[key])

    def add_tokens(self, tokens: list[str]) -> None:
        self._tok.add_tokens(tokens)
        self._known.clear()

    def _key(self, text: str, split_special_tokens: bool) -> object:
        return text


class KeysByEveryOption(IgnoresAnOption):
    def _key(self, text: str, split_special_tokens: bool) -> object:
        return text, split_special_tokens


class OutlivesAChange(KeysByEveryOption):
    """This tokenizer keeps its cache after `add_tokens`, and so returns stale ids."""

    def add_tokens(self, tokens: list[str]) -> None:
        self._tok.add_tokens(tokens)


def skips_normalisation() -> Any:
    """Return a replacement for `builtin:unigram` that does not normalise its text."""
    from tokenizers import normalizers

    tok = builtin_tokenizer("unigram")
    tok.backend_tokenizer.normalizer = normalizers.Sequence([])
    return tok
