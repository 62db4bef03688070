"""`Guided` is a logits processor that bans every token which would break a JSON schema or a regex."""

import copy
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

from tokstress.offload._dialect._regex import regex_rule
from tokstress.offload._dialect._schema import schema_rule
from tokstress.offload._grammar import Grammar, JsonKeys, compiled, in_engine, source_of
from tokstress.offload._ids import ID, packed, rows_of, unpacked
from tokstress.offload._masks import emptied, masked
from tokstress.offload._request import Request, Row
from tokstress.offload._sequences import Sequences, allows
from tokstress.offload._vocabulary import table_of

_ADVICE = "Make a new Guided for each request; that is cheap."


class Guided:
    """A logits processor that keeps one request's output to a JSON schema or a regex.

    Make one with `json_schema`, `json_object` or `regex`. Called on a batch, it takes the rows of its first
    call to be the prompts. Called on one row of logits, it takes `token_ids` to be the generated ids alone.
    It returns new scores, and leaves the argument as it was.
    """

    def __init__(self, grammar: Grammar, request: Request) -> None:
        self._sequences, self._request = Sequences(grammar), request

    @classmethod
    def json_schema(
        cls,
        tokenizer: Any,
        schema: Mapping[str, Any] | str,
        *,
        eos_token_id: int | Iterable[int] | None = None,
    ) -> Self:
        """Return a processor that allows only JSON that is valid under `schema`.

        `eos_token_id` is the token, or tokens, that may end the output. It defaults to the tokenizer's.
        """
        rule, keys = schema_rule(schema)
        return cls._create(tokenizer, source_of(rule), eos_token_id, keys)

    @classmethod
    def json_object(cls, tokenizer: Any, *, eos_token_id: int | Iterable[int] | None = None) -> Self:
        """Return a processor that allows any JSON object."""
        return cls.json_schema(tokenizer, {"type": "object"}, eos_token_id=eos_token_id)

    @classmethod
    def regex(
        cls,
        tokenizer: Any,
        pattern: str | re.Pattern[str],
        *,
        eos_token_id: int | Iterable[int] | None = None,
    ) -> Self:
        r"""Return a processor that allows only text that `re.fullmatch(pattern, text)` accepts.

        `\d`, `\w` and `\s` match only ASCII, unless the pattern starts with `(?u)`.
        """
        return cls._create(tokenizer, source_of(regex_rule(pattern)), eos_token_id)

    @classmethod
    def _create(cls, tokenizer: Any, source: str, eos: Any, keys: JsonKeys | None = None) -> Self:
        table = table_of(tokenizer)
        if eos is None:
            eos = getattr(tokenizer, "eos_token_id", None)
        if hasattr(eos, "tolist"):
            eos = eos.tolist()
        if eos is None:
            eos = []
        elif not isinstance(eos, Iterable):
            eos = [eos]
        stop_ids = tuple(sorted(set(map(operator.index, eos))))
        if not stop_ids:
            raise ValueError(
                "Guided needs a token to end with, and the tokenizer has none: pass eos_token_id"
            )
        grammar = Grammar(table, stop_ids, source, keys)
        with in_engine():
            compiled(grammar)  # A bad schema must fail here, and not in the middle of a batch.
        return cls(grammar, Request())

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        rows = list(map(packed, rows_of(input_ids, scores)))
        if scores.dim() == 1:
            return masked(scores, self._sequences.allowed(rows))
        split = self._request.split(rows, advice=_ADVICE, width=scores.shape[-1])
        for index, row in enumerate(split):
            if row.branches and not self._took_an_allowed_token(row.generated):
                raise self._request.refusal(f"row {index} went back and took a token that is banned", _ADVICE)
        allowed = self._sequences.allowed([row.generated for row in split])
        result = masked(scores, allowed)
        self._require_an_allowed_token(split, emptied(result, allowed))
        return result

    def _require_an_allowed_token(self, rows: list[Row], empty: list[int]) -> None:
        """Raise if every score is -inf in all the rows of some prompt, and none of them has ended.

        Greedy search would take token 0 from such a row. One beam may die, as long as its prompt has another.
        """
        stuck = {index for index in empty if not self._sequences.has_ended(rows[index].generated)}
        for index in sorted(stuck):
            if all(other in stuck for other, row in enumerate(rows) if row.prompt == rows[index].prompt):
                raise ValueError(
                    f"every token that Guided allows in row {index} was already banned, so the output could "
                    "not be valid. Drop what bans them, such as min_new_tokens or a bad word"
                )

    def _took_an_allowed_token(self, generated: bytes) -> bool:
        """Return whether the last generated token was allowed at its position.

        Assisted generation goes back only to take an allowed token. Any other token means that the row is a
        new, slightly longer prompt.
        """
        [allowed] = self._sequences.allowed([generated[:-ID]])
        [token] = unpacked(generated[-ID:])
        return allows(allowed, token)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without matchers or caches. The copy rebuilds its matchers from the ids of its next call."""
        return type(self), (self._sequences.grammar, self._request)

    def __copy__(self) -> Self:
        return type(self)(self._sequences.grammar, copy.copy(self._request))
