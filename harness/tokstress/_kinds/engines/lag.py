"""`Lag`: a request must get the same scores when the engine's ids are one step behind."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.report import Finding
from tokstress._core.wording import Names
from tokstress._kinds.engines import diagnosis, traffic
from tokstress._kinds.engines.history import Client, Setup
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan

_LAGGING_IDS = CauseType("lagging-ids", "ids that lag a step behind")
_CURES = {
    "trtllm": "start TensorRT-LLM with disable_overlap_scheduler=True, and then waive this.\n"
    "tokstress.offload.for_engine notices the lag, and ends the request with an error that says so",
    "sglang": "read the output as req.output_ids + params['__uncommitted_output_ids__'],\n"
    "or do not set supports_uncommitted_output_ids",
}


@dataclass(frozen=True)
class Lag(Plan):
    """Serves a request under an overlap scheduler, which starts a step before it stores the last token."""

    setup: Setup
    client: Client
    engine: str
    type: Literal["lag"] = "lag"

    def run(self, attempt: Attempt) -> None:
        right, _ = traffic.alone(attempt.references, self.setup, self.client)
        got, failure = traffic.alone(attempt.references, replace(self.setup, lags=True), self.client)
        attempt.calls += len(got) + bool(failure)
        attempt.returned += len(got)
        attempt.other_work["request"] += 1
        for step, (expected, actual) in enumerate(zip(right, got, strict=False), 1):
            if not expected.is_like(actual):
                traffic.require_repeatable(attempt.references, self.setup, self.client)
                summary = f"At step {step}, with no error, {diagnosis.effect(actual)}; "
                attempt.add(
                    self._finding("wrong-result", f"{summary}with no lag, {diagnosis.effect(expected)}")
                )
                return
        if len(got) < len(right):
            finding = self._finding("exception", f"At step {len(got) + 1} the request fails. {failure}")
            if self.engine == "trtllm":  # it withholds the token, so a processor can only refuse
                attempt.advise(finding)
            else:
                attempt.add(finding)

    def _finding(self, kind: str, summary: str) -> Finding:
        cure = _CURES[self.engine]
        if kind == "exception" and self.engine == "trtllm":
            cure = "start TensorRT-LLM with disable_overlap_scheduler=True"
        return findings.make(kind, [_LAGGING_IDS()], summary=summary, remedy=Cure(cure), plan=self)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield f"a request with {self.client.params or 'no parameters'} is served alone"
        yield "the overlap scheduler, which is on by default, has not yet stored the last token at each step"
