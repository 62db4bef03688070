"""What transformers is handed in place of an `Encoding`, when only the ids were worked out."""

from collections.abc import Callable, Sequence
from typing import Any


class LateEncoding:
    """Offsets, words, tokens and the rest come from the real one, made when the first is asked for."""

    __slots__ = ("_ids", "_index", "_made", "_make")

    def __init__(self, ids: list[int], make: Callable[[], Sequence[Any]], index: int) -> None:
        self._ids, self._make, self._index = ids, make, index
        self._made: Any = None

    def _real(self) -> Any:
        if self._made is None:
            self._made = self._make()[self._index]
        return self._made

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        from tokenizers import Encoding

        return Encoding

    # The real one can be padded or cut in place, so once there is one it answers.
    @property
    def ids(self) -> Any:
        return self._ids.copy() if self._made is None else self._made.ids

    @property
    def type_ids(self) -> Any:
        return [0] * len(self._ids) if self._made is None else self._made.type_ids

    @property
    def attention_mask(self) -> Any:
        return [1] * len(self._ids) if self._made is None else self._made.attention_mask

    @property
    def n_sequences(self) -> Any:
        return 1 if self._made is None else self._made.n_sequences

    def __len__(self) -> int:
        return len(self._ids if self._made is None else self._made)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __repr__(self) -> str:
        return repr(self._real())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__class__, (), self._real().__getstate__()
