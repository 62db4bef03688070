"""`Variation`: an unusual request must get the same scores as a plain request, at each step and row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from tokstress._core.calls import Call, Outcome
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.errors import Absent
from tokstress._core.report import Finding
from tokstress._core.wording import Names, brief, count, first_sentence, spell
from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.loops import BANNED, Decoded, Request, Scored, request_of
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._plans.references import References

_TOLERANCE = {"float32": 1e-4, "float64": 1e-4, "float16": 8e-3, "bfloat16": 6e-2}
_NEAR_THE_CUT = {"float32": 0.005, "float64": 0.005, "float16": 0.1, "bfloat16": 0.15}
"""For each dtype, the share of the tokens kept by a filter such as top-p that rounding alone may change."""
_SMALLEST_HALF = -9.7
"""The logarithm of float16's smallest number with full precision."""
_ACCIDENTS = ("KeyError", "IndexError", "AttributeError", "NameError", "UnboundLocalError", "StopIteration")
_PER_SEQUENCE = "work each row's state out from its own ids"
_CURES = {
    "dtype": "build the mask in scores.dtype, or use masked_fill;\n"
    "or convert for it: processor(ids, scores.float()).to(scores.dtype)",
    "layout": "call scores.contiguous() before a kernel or a flat index, and return what was written to;\n"
    "or: tokstress.offload.CpuOffload(processor)",
    "padding": "size the mask by scores.shape[-1], and ban every id from the vocabulary's size up",
    "beams": f"beam search moves sequences between rows; {_PER_SEQUENCE}",
    "apart": "let the factory make all that a request changes anew: a shallow copy shares it.\n"
    f"If one processor serves all requests, {_PER_SEQUENCE}",
    "rows": f"rows are different sequences; {_PER_SEQUENCE}",
}
_CAUSES = {
    "dtype": CauseType("logits-dtype", "logits that are not float32"),
    "layout": CauseType("logits-layout", "logits that are not contiguous"),
    "padding": CauseType("logits-padding", "ids past the vocabulary"),
    "beams": CauseType("state-follows-row", "state that follows the row"),
    "apart": CauseType("state-between-requests", "state shared between requests"),
    "rows": CauseType("state-between-rows", "state shared between rows"),
}


@dataclass(frozen=True)
class Variation(Plan):
    """Decodes a request that is unusual in one way, and compares it with a plain request step by step.

    For another dtype, layout or padding, the plain request has the same rows in contiguous float32. For
    several rows and nothing else unusual, each sequence is decoded alone.
    """

    request: Call
    type: Literal["variation"] = "variation"

    def run(self, attempt: Attempt) -> None:
        request = request_of(self.request)
        aspect = _aspect(request)
        trial = _Trial(attempt.references, request, aspect)
        seen = trial.seen
        problem = trial.first_wrong_row() or trial.unexpected_error()
        if problem is None and seen.error and not seen.steps:
            attempt.skip(f"{spell(self.request)} raises, as a plain request does")
            return
        if problem and problem.error and trial.is_refused(problem):
            attempt.skip(Absent(f"it refuses {spell(self.request)}: {first_sentence(problem.error.text)}"))
            return
        attempt.calls += (calls := sum(map(len, seen.steps)))
        attempt.returned += calls
        attempt.other_work["step"] += len(seen.steps)
        if problem is None:
            return
        attempt.references.require_repeatable(trial.plain(problem.row).call())
        attempt.wrong += 1
        place = problem.error.place if problem.error else None
        finding = findings.make(
            "exception" if problem.error else "wrong-result",
            [_CAUSES[aspect]()],
            summary=f"At step {problem.step + 1}, {problem.what}",
            where=(str(place),) if place else attempt.references.where(request.call(steps=1), None),
            remedy=Cure(_CURES[aspect]),
            plan=Variation(request.call(steps=problem.step + 1)),
        )
        attempt.add(findings.with_error_in_id(finding, problem.error))

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield names.spell(self.request)


def _aspect(request: Request) -> str:
    unusual = {
        "dtype": request.dtype != "float32",
        "layout": request.layout != "contiguous",
        "padding": request.padding or len(request.prompts) == 1,
        "beams": request.beams,
        "apart": request.apart or request.convention != "batch",
    }
    return next((name for name, is_so in unusual.items() if is_so), "rows")


@dataclass(frozen=True)
class _Problem:
    step: int
    row: int
    what: str
    error: Outcome | None = None


class _Trial:
    """Decodes one unusual request, and the plain requests that it is compared with."""

    def __init__(self, references: References, request: Request, aspect: str) -> None:
        self._request, self._aspect = request, aspect
        self._vocab_size = references.lab.recipe.vocab_size
        self._by_row = aspect in ("beams", "apart", "rows")
        self._norm = "alone it" if self._by_row else "on contiguous float32 it"
        self._lab = references.lab
        self._runs: dict[object, Decoded] = {}
        self.seen = self._decoded(request)
        self._rows = list(self.seen.steps)
        if self.seen.error:  # include the step that raised, to learn whether a plain request gets past it
            self._rows.append(self.seen.unanswered)

    def _decoded(self, request: Request) -> Decoded:
        if (key := request.call()) not in self._runs:
            self._runs[key] = self._lab.run(decoding.in_full, request)
        return self._runs[key]

    def plain(self, row: int, step: int = -1) -> Request:
        """Return the plain request that goes through the same sequence as this row."""
        plain = replace(self._request, dtype="float32", layout="contiguous", padding=0, beams=False)
        if not self._by_row:
            return replace(plain, given=[each.generated for each in self._rows[-1]], steps=len(self._rows))
        scored = self._rows[step][row]
        # Take the sequence's longest continuation, so that one run serves all of its steps.
        later = (each for rows in self._rows for each in rows if each.prompt == scored.prompt)
        known = len(scored.generated)
        longest = max((e.generated for e in later if e.generated[:known] == scored.generated), key=len)
        return replace(plain, prompts=[scored.prompt], given=[longest], steps=len(longest) + 1, apart=False)

    def _expected(self, step: int, row: int, seed: int = 0) -> Scored | None:
        """Return the plain request's scores for this step and row, or None if it ends before this step."""
        plain = self.plain(row, step)
        steps = self._decoded(replace(plain, seed=plain.seed + seed)).steps
        return steps[step][0 if self._by_row else row] if step < len(steps) else None

    def _masks_alike_whatever_the_scores(self, row: int, step: int) -> bool:
        """Return whether the mask ignores the scores, as a grammar's does. Such a mask must match exactly."""
        plain = self.plain(row, step)
        one, other = (self._decoded(replace(plain, seed=plain.seed + n)).steps for n in (0, 1))
        pairs = (pair for rows in zip(one, other, strict=False) for pair in zip(*rows, strict=True))
        return all(((a.scores > BANNED) == (b.scores > BANNED)).all() for a, b in pairs)

    def first_wrong_row(self) -> _Problem | None:
        for step, rows in enumerate(self.seen.steps):
            for row, actual in enumerate(rows):
                expected = self._expected(step, row)
                if expected and (what := self._difference(expected, actual, step, row)):
                    return _Problem(step, row, f"row {row} {what}" if rows[1:] else f"it {what}")
        return None

    def _difference(self, expected: Scored, actual: Scored, step: int, row: int) -> str | None:
        import numpy

        request = self._request
        if self._aspect == "dtype" and actual.dtype != request.dtype:
            return f"was given {request.dtype}, and returned {actual.dtype}"
        want, got = expected.scores, actual.scores[: request.width]
        allowed, everywhere = want > BANNED, actual.scores > BANNED
        if self._aspect == "padding" and self._vocab_size and everywhere[self._vocab_size :].any():
            extra = count(int(everywhere[self._vocab_size :].sum()), "id")
            return f"allowed {everywhere.sum():,} ids, among them {extra} from {self._vocab_size:,} up"
        if numpy.isnan(got).any() and not numpy.isnan(want).any():
            return f"returned NaN; {self._norm} does not"
        differing = allowed != everywhere[: request.width]
        if request.dtype == "float16" and allowed.all():  # very small probabilities round to zero in float16
            allowed = want - numpy.logaddexp.reduce(want) > _SMALLEST_HALF
            differing &= allowed
        if differing.any() and not self._is_rounding(want, got, differing, step, row):
            ids = brief([int(each) for each in numpy.flatnonzero(differing)[:12]])
            now = count(int(everywhere.sum()), "token")
            return f"allowed {now}; {self._norm} allows {(want > BANNED).sum():,}. They differ in {ids}"
        both, tolerance = allowed & ~differing, _TOLERANCE[request.dtype]
        # Normalising over a set that differs a little moves every score alike.
        slack = 2 * _NEAR_THE_CUT[request.dtype] if differing.any() or request.padding else 0.0
        far = both & ~numpy.isclose(got, want, rtol=tolerance, atol=2 * tolerance + slack)
        if far.any():
            token = int(far.argmax())
            return f"gave token {token} a score of {got[token]:.4g}; {self._norm} gives {want[token]:.4g}"
        return None

    def _is_rounding(self, want: Any, got: Any, differing: Any, step: int, row: int) -> bool:
        import numpy

        if self._masks_alike_whatever_the_scores(row, step):
            return False
        share = _NEAR_THE_CUT[self._request.dtype]
        either = numpy.maximum(want, got).astype("float64")
        weights = numpy.exp(either - either.max())
        few = differing.sum() <= max(2, share * (want > BANNED).sum())
        return bool(few or weights[differing].sum() <= share * weights.sum())

    def unexpected_error(self) -> _Problem | None:
        """Return a problem if the processor raised at a step that the plain request gets past."""
        step, error = len(self.seen.steps), self.seen.error
        if error is None or not all(self._expected(step, row) for row in range(len(self._rows[step]))):
            return None
        return _Problem(step, 0, f"it raised {first_sentence(error.text)}; {self._norm} does not", error)

    def is_refused(self, problem: _Problem) -> bool:
        """Return whether the processor rejected the unusual input at once and clearly, which is no fault."""
        if problem.error is None or self._aspect in ("dtype", "apart"):
            return False
        name, _, message = problem.error.text.partition(": ")
        if name in _ACCIDENTS or len(message.split()) < 2 or problem.step > self._first_unusual_step():
            return False
        if self._aspect != "layout":
            return True
        # Only a grammar's kernel has a reason to mind how the scores are laid out.
        plain = self._decoded(self.plain(0)).steps
        bans = any((row.scores <= BANNED).any() for rows in plain for row in rows)
        return bans and self._masks_alike_whatever_the_scores(0, 0)

    def _first_unusual_step(self) -> int:
        if self._aspect != "beams":
            return 0
        for step in range(1, len(self._rows)):
            pairs = zip(self._rows[step - 1], self._rows[step], strict=True)
            if any(
                now.generated[:-1] != before.generated or now.prompt != before.prompt for before, now in pairs
            ):
                return step
        return 0
