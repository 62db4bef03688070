"""These classes are handed to transformers in place of `Encoding`s, when only the ids were worked out."""

from collections.abc import Callable, Sequence
from typing import Any

from tokstress.wrappers._fast.layout import Row


class Batch:
    """A batch has the rows of one call, and can make that call's real encodings."""

    def __init__(self, rows: list[Row], make_real: Callable[[], Sequence[Any]]) -> None:
        self.rows, self._make_real = rows, make_real
        self._real: Sequence[Any] | None = None
        self.matrices: dict[str, Any] | None = None
        """While this is a dict, a field is given out as a row of an int64 matrix, and not as a list."""

    def encodings(self) -> list["LateEncoding"]:
        return [LateEncoding(self, index) for index in range(len(self.rows))]

    def is_rectangular(self) -> bool:
        widths = {len(row.ids) for row in self.rows}
        return len(widths) == 1 and 0 not in widths

    def field(self, name: str, index: int) -> Any:
        if self.matrices is None:
            values = getattr(self.rows[index], name)
            if name == "ids":
                return values.tolist()
            is_uniform = values and values == values[:1] * len(values)  # as without padding, and quicker
            return [values[0]] * len(values) if is_uniform else list(values)
        if name not in self.matrices:
            import numpy

            joined = b"".join([getattr(row, name) for row in self.rows])
            flat = numpy.frombuffer(joined, numpy.uint32 if name == "ids" else numpy.uint8)
            self.matrices[name] = flat.astype(numpy.int64).reshape(len(self.rows), -1)
        return self.matrices[name][index]

    def real(self) -> Sequence[Any]:
        if self._real is None:
            self._real = self._make_real()
        return self._real


class LateEncoding:
    """Offsets, words, tokens and the rest come from the real encoding, which is made when first needed."""

    __slots__ = ("_batch", "_index", "_made")

    def __init__(self, batch: Batch, index: int) -> None:
        self._batch, self._index = batch, index
        self._made: Any = None

    def _real(self) -> Any:
        if self._made is None:
            self._made = self._batch.real()[self._index]
        return self._made

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        from tokenizers import Encoding

        return Encoding

    # The real encoding can be padded or cut in place, so once there is one it answers.
    @property
    def ids(self) -> Any:
        return self._batch.field("ids", self._index) if self._made is None else self._made.ids

    @property
    def type_ids(self) -> Any:
        return self._batch.field("type_ids", self._index) if self._made is None else self._made.type_ids

    @property
    def attention_mask(self) -> Any:
        if self._made is None:
            return self._batch.field("attention_mask", self._index)
        return self._made.attention_mask

    @property
    def n_sequences(self) -> Any:
        return self._batch.rows[self._index].n_sequences if self._made is None else self._made.n_sequences

    def __len__(self) -> int:
        return len(self._batch.rows[self._index].ids if self._made is None else self._made)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __repr__(self) -> str:
        return repr(self._real())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__class__, (), self._real().__getstate__()
