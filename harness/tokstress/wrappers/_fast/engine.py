"""An engine turns normalised text that has no added token into the ids that tokenizers would give."""

from array import array
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tokstress.wrappers import _backends
from tokstress.wrappers._fast import threads
from tokstress.wrappers._fast.bpe import Bpe
from tokstress.wrappers._fast.native import Adapter, Off
from tokstress.wrappers._fast.unigram import Unigram
from tokstress.wrappers._fast.wordpiece import WordPiece

_ADAPTERS: dict[str, Callable[[Any], Adapter]] = {"BPE": Bpe, "WordPiece": WordPiece, "Unigram": Unigram}
_BYTES_PER_CALL = 60_000
"""From 64 KiB both libraries use threads of their own, whose locks a fork could leave held."""
_CHUNK = _BYTES_PER_CALL // 4
"""Characters. A longer text is cut into chunks, so a doubtful character slows only its own chunk."""
_SEPARATOR_BYTES = 4


class Engine:
    """The constructor raises `Off` if no native library is known to be exact for this backend."""

    def __init__(self, backend: Any) -> None:
        self._reference = type(backend)(backend.model)
        # It gets a copy, so that no edit of the backend can reach the engine.
        if (pre_tokenizer := _backends.copied_components(backend).get("pre_tokenizer")) is not None:
            self._reference.pre_tokenizer = pre_tokenizer
        if (kind := type(backend.model).__name__) not in _ADAPTERS:
            raise Off(f"there is no engine for {kind}")
        if reason := threads.why_not_here():
            raise Off(reason)
        self.adapter = _ADAPTERS[kind](self._reference)
        self._try_out()

    def _try_out(self) -> None:
        """Compare the library with tokenizers. This also does the work that it leaves for its first call."""
        words = [word for word in self.adapter.samples if self.adapter.prepare(word) is not None]
        texts = ["".join(words[start : start + 8]) for start in range(0, len(words), 8)]
        ours = self._run(texts, threads.WARM_UP)
        if ours != [array("I", self._reference.encode(each).ids) for each in texts]:
            raise Off(f"{self.adapter.library} did not give the same ids on words of its vocabulary")

    def try_to_encode(self, texts: list[str]) -> "list[array[int]] | None":
        """Return the ids of each text, or None if this thread does better without the engine."""
        characters = sum(map(len, texts))
        return self._run(texts, characters) if characters >= self.adapter.fewest_characters else None

    def _run(self, texts: list[str], characters: int) -> "list[array[int]] | None":
        if self.adapter.keeps_tables:
            return threads.run(partial(self.encode, texts), characters)
        return self.encode(texts)

    def encode(self, texts: list[str]) -> "list[array[int]]":
        """Return the ids of each text, on whichever thread this is."""
        if max(map(len, texts), default=0) <= _CHUNK:
            prepared: list[Any] = list(map(self.adapter.prepare, texts))
            if len(texts) == 1 and prepared[0] is not None:  # most calls, so they skip the bookkeeping
                return self._encode_group(prepared)
            return self._encode_chunks(texts, prepared)
        chunked = [list(self._chunks(each)) for each in texts]
        flat = [chunk for chunks in chunked for chunk in chunks]
        prepared = [self.adapter.prepare(each) if len(each) <= _CHUNK else None for each in flat]
        encoded = iter(self._encode_chunks(flat, prepared))
        rows = [array("I") for _ in texts]
        for row, chunks in zip(rows, chunked, strict=True):
            for _ in chunks:
                row += next(encoded)
        return rows

    def _chunks(self, text: str) -> Iterator[str]:
        start = 0
        while len(text) - start > _CHUNK:
            boundary = self.adapter.boundary.search(text, start + _CHUNK * 2 // 3)
            if boundary is None:
                break
            yield text[start : boundary.end()]
            start = boundary.end()
        yield text[start:]

    def _encode_chunks(self, chunks: list[str], prepared: list[str | None]) -> "list[array[int]]":
        """tokenizers encodes the chunks that could not be prepared."""
        rows = []
        for group in _groups([each for each in prepared if each is not None]):
            rows += self._encode_group(group)
        if len(rows) == len(chunks):
            return rows
        doubtful = [chunk for chunk, ready in zip(chunks, prepared, strict=True) if ready is None]
        ours, theirs = iter(rows), iter(self._reference.encode_batch(doubtful))
        return [array("I", next(theirs).ids) if ready is None else next(ours) for ready in prepared]

    def _encode_group(self, texts: list[str]) -> "list[array[int]]":
        """Make one native call for many texts, since after each call a thread must wait for the GIL."""
        ids = array("I", self.adapter.encode(texts))
        if len(texts) == 1:
            return [ids]
        import numpy

        is_separator = numpy.frombuffer(ids, numpy.uint32) == self.adapter.separator_id
        ends = [*is_separator.nonzero()[0].tolist(), len(ids)]
        if len(ends) != len(texts):
            raise Off(f"{self.adapter.library} lost the place where a text ends")
        return [ids[before + 1 : end] for before, end in zip([-1, *ends], ends, strict=False)]


def _groups(texts: list[str]) -> Iterator[list[str]]:
    group: list[str] = []
    size = 0
    for text in texts:
        most_bytes = (len(text) if text.isascii() else 4 * len(text)) + _SEPARATOR_BYTES
        if group and size + most_bytes > _BYTES_PER_CALL:
            yield group
            group, size = [], 0
        group.append(text)
        size += most_bytes
    if group:
        yield group
