"""`Request` separates the prompt from the generated ids, where a caller passes both in one row.

The rows of the first call are the prompts. From then on, a row must be an earlier row or a prefix of one,
plus at most one token. Sampling, beam search and assisted generation all keep to that rule. A row of another
request does not, and is refused, because its prompt would be taken for generated text. An assistant model
with another tokenizer is refused too: its scores have another width, and its ids mean other tokens.
"""

from typing import Any, NamedTuple

from tokstress.offload._ids import ID

_SPARE_ROWS = 32
_OTHER_VOCABULARY = (
    "It was given scores of widths {}: another vocabulary, as with assistant_tokenizer, is not supported. "
    "Use an assistant that has the model's own"
)


class Row(NamedTuple):
    """One row of a batch's ids, packed, and split into its prompt and its generated part."""

    prompt: bytes
    generated: bytes
    branches: bool
    """Whether the row went back to an earlier position, and took a new token there."""


class Request:
    """The prompts and the recent rows of one request, against which each new row is checked.

    Threads may share this without a lock: each change is one operation on a dict, and a row is added before
    its parent is removed.
    """

    def __init__(self, prompts: tuple[bytes, ...] = (), seen: tuple[bytes, ...] = ()) -> None:
        self._first = {"prompts": prompts} if prompts else {}
        self._seen = dict.fromkeys(seen)
        self._widths: dict[int, bool] = {}
        """Maps each width of scores that was seen to whether a call with that width has been accepted."""

    def __reduce__(self) -> tuple[Any, ...]:
        seen = tuple(self._seen.copy())
        return Request, (self._first.get("prompts", ()), seen)

    def split(self, rows: list[bytes], *, advice: str, width: int = 0) -> list[Row]:
        """Split each row into its prompt and its generated ids.

        If a row cannot belong to this request, raise a `ValueError` that ends with `advice`.
        """
        if not rows:
            return []
        is_newcomer = not self._widths.setdefault(width, False) and len(self._widths) > 1
        prompts = self._first.setdefault("prompts", tuple(rows))
        lengths = list(map(len, prompts))
        if len(rows) != len(prompts) and len(set(lengths)) == 1:
            lengths = lengths[:1] * len(rows)
        if len(rows) != len(lengths):
            raise self.refusal(f"its first call had {len(prompts)} rows and this one has {len(rows)}", advice)
        distinct, seen, parents, result = set(prompts), self._seen.copy(), [], []
        for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            prompt, parent, branches = row[:length], row[:-ID], False
            # An assistant model's first row is the bare prompt. If it is longer, the two models spell the
            # prompt differently.
            if len(row) < length or prompt not in distinct or (is_newcomer and len(row) > length):
                raise self.refusal(f"row {index} does not start with a prompt of its first call", advice)
            if len(row) > length and parent in seen:
                parents.append(parent)
            elif len(row) > length and not any(each.startswith(row) for each in seen):
                if len(parent) > length and not any(each.startswith(parent) for each in seen):
                    raise self.refusal(f"row {index} has more than one token that it has not seen", advice)
                branches = True
            result.append(Row(prompt, row[length:], branches))
        self._widths[width] = True
        self._remember(rows, parents, most=max(len(prompts), len(rows)) + _SPARE_ROWS)
        return result

    def _remember(self, rows: list[bytes], parents: list[bytes], most: int) -> None:
        """Remember the new rows in place of their parents, and forget the oldest rows beyond `most`."""
        self._seen.update(dict.fromkeys(rows))
        current = set(rows)
        for parent in set(parents) - current:
            self._seen.pop(parent, None)
        older = [each for each in self._seen.copy() if each not in current]
        for each in older[: max(0, len(older) + len(current) - most)]:
            self._seen.pop(each, None)

    def refusal(self, reason: str, advice: str) -> ValueError:
        if len(widths := list(self._widths)) > 1:
            advice = _OTHER_VOCABULARY.format(" and ".join(f"{each:,}" for each in widths))
        return ValueError(f"this processor serves one request, and {reason}. {advice}")
