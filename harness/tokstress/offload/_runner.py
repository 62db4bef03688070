"""Runs one request's processors on the rows of an engine's batch, with one crossing to the CPU."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tokstress.offload._bad_words import BadWords
from tokstress.offload._cpu_offload import listed, run, stored, takes_prompt
from tokstress.offload._crossing import run_pending, to_host
from tokstress.offload._guided import Guided

Factory = Callable[[dict[str, Any]], Any]
_LEADING = 30.0


class Runner:
    """A processor expects each call's ids to be the last one's and one more token.

    An engine may go back, repeat a step or begin in the middle. Then new ones are made and taken through the
    ids so far, unless all say that they depend on the ids alone.
    """

    def __init__(self, factory: Factory, params: dict[str, Any]) -> None:
        self._factory, self._params = factory, params
        self._make()

    def _make(self) -> None:
        made = listed(self._factory(copy.deepcopy(self._params)))
        self.processors = [(each, takes_prompt(each)) for each in made]
        self._only_ban = all(type(each) in (Guided, BadWords) for each in made)
        self._follow_ids = self._only_ban or all(getattr(e, "depends_on_ids_alone", False) for e in made)
        self._last: list[int] | None = None

    def __call__(self, prompt: Sequence[int], output: list[int], row: Any) -> None:
        """In place. What is masked stays so."""
        if not self._follow_ids:
            self._catch_up(prompt, output, row)
        masked = None if self._only_ban or row.amin() > -torch.inf else row.isneginf()
        stored(self._run(prompt, output, row), row)
        if masked is not None:
            row.masked_fill_(masked, -torch.inf)
        if not row.amax() > -torch.inf:  # the engine would take any token, or raise
            raise ValueError("no token is left to choose: every score is -inf, or one is NaN")

    def _catch_up(self, prompt: Sequence[int], output: list[int], like: Any) -> None:
        last, done = self._last, 0
        if last is not None and len(last) < len(output) and last == output[: len(last)]:
            done = len(last) + 1
        elif last is not None:
            self._make()
        for length in range(done, len(output)):
            scores = torch.zeros_like(like)
            scores[output[length]] = _LEADING
            self._run(prompt, output[:length], scores)
        self._last = list(output)

    def _run(self, prompt: Sequence[int], output: list[int], row: Any) -> Any:
        result = row
        for processor, wants_prompt in self.processors:
            result = run(processor, (list(prompt), output[:]) if wants_prompt else (output[:],), result, row)
        return result


class Job(NamedTuple):
    row: int
    request: Callable[[Sequence[int], list[int], Any, int, int], None]
    prompt: Sequence[int]
    output: list[int]
    drafts: int = 0
    """How many of the output's last tokens the engine may yet take back."""
    beam: int = 0

    def run(self, row: Any) -> None:
        self.request(self.prompt, self.output, row, self.drafts, self.beam)


def process(logits: Any, jobs: Sequence[Job]) -> Any:
    """In place, on `[rows, width]`."""
    if not jobs:
        return logits
    if logits.is_cpu:
        rows = logits.unbind()
        for job in jobs:
            job.run(rows[job.row])
        return logits
    run_pending(logits.device)
    chosen = torch.tensor([job.row for job in jobs], device=logits.device)
    host = to_host(logits.index_select(0, chosen))
    for job, row in zip(jobs, host, strict=True):
        job.run(row)
    return logits.index_copy_(0, chosen, host.to(logits.device))
