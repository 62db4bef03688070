"""`Guided`: bans every token that would break a JSON schema or a regex."""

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
    """A logits processor for one request. Make it with `json_schema`, `json_object` or `regex`.

    Called on a batch, it takes the rows of its first call for the prompts. Called on one row of logits, it
    takes `token_ids` to be the generated ids alone. It returns new scores and leaves the argument as it was.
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
        """JSON that is valid under `schema`. `eos_token_id` is the tokenizer's unless given."""
        rule, keys = schema_rule(schema)
        return cls._checked(tokenizer, source_of(rule), eos_token_id, keys)

    @classmethod
    def json_object(cls, tokenizer: Any, *, eos_token_id: int | Iterable[int] | None = None) -> Self:
        """Any JSON object."""
        return cls.json_schema(tokenizer, {"type": "object"}, eos_token_id=eos_token_id)

    @classmethod
    def regex(
        cls,
        tokenizer: Any,
        pattern: str | re.Pattern[str],
        *,
        eos_token_id: int | Iterable[int] | None = None,
    ) -> Self:
        r"""Text that `re.fullmatch` takes. `\d`, `\w` and `\s` keep to ASCII unless it starts with `(?u)`."""
        return cls._checked(tokenizer, source_of(regex_rule(pattern)), eos_token_id)

    @classmethod
    def _checked(cls, tokenizer: Any, source: str, eos: Any, keys: JsonKeys | None = None) -> Self:
        table = table_of(tokenizer)
        eos = getattr(tokenizer, "eos_token_id", None) if eos is None else eos
        eos = eos.tolist() if hasattr(eos, "tolist") else eos
        given = [] if eos is None else eos if isinstance(eos, Iterable) else [eos]
        if not (stop_ids := tuple(sorted(set(map(operator.index, given))))):
            raise ValueError(
                "Guided needs a token to end with, and the tokenizer has none: pass eos_token_id"
            )
        grammar = Grammar(table, stop_ids, source, keys)
        with in_engine():
            compiled(grammar)  # so that a bad schema fails here, and not in the middle of a batch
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
        self._check_for_a_choice(split, emptied(result, allowed))
        return result

    def _check_for_a_choice(self, rows: list[Row], empty: list[int]) -> None:
        """Greedy search would take token 0 from a row of -inf. A beam may die while its prompt has others."""
        stuck = {index for index in empty if not self._sequences.has_ended(rows[index].generated)}
        for index in sorted(stuck):
            if all(other in stuck for other, row in enumerate(rows) if row.prompt == rows[index].prompt):
                raise ValueError(
                    f"every token that Guided allows in row {index} was already banned, so the output could "
                    "not be valid. Drop what bans them, such as min_new_tokens or a bad word"
                )

    def _took_an_allowed_token(self, generated: bytes) -> bool:
        """Assisted generation goes back to take an allowed one. Anything else is a slightly longer prompt."""
        [allowed], [token] = self._sequences.allowed([generated[:-ID]]), unpacked(generated[-ID:])
        return allows(allowed, token)

    def __reduce__(self) -> tuple[Any, ...]:
        """Matchers and caches stay behind. The next call brings the ids, and they are replayed."""
        return type(self), (self._sequences.grammar, self._request)

    def __copy__(self) -> Self:
        return type(self)(self._sequences.grammar, copy.copy(self._request))
