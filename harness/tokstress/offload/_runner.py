"""This module runs each request's processors on its rows of an engine's batch, with one copy to the CPU."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tokstress.offload._bad_words import BadWords
from tokstress.offload._cpu_offload import listed, run, stored, takes_prompt
from tokstress.offload._crossing import run_pending, to_host
from tokstress.offload._guided import Guided

Factory = Callable[[dict[str, Any]], Any]
_CHOSEN_TOKEN_SCORE = 30.0
"""When earlier steps are replayed, the token that was taken gets this score, and all others get 0."""


class Runner:
    """A runner holds one request's processors, and shows them every step of the output in order.

    A processor expects each call's ids to be the previous call's plus one token, but an engine may go back,
    repeat a step or begin in the middle. The runner then replays the missing steps, on new processors if the
    engine went back. It skips this if every processor says that it depends on the ids alone.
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
        """Run the processors on one row of logits, in place.

        A token that was masked on entry stays masked.
        """
        if not self._follow_ids:
            self._catch_up(prompt, output, row)
        masked = None if self._only_ban or row.amin() > -torch.inf else row.isneginf()
        stored(self._run(prompt, output, row), row)
        if masked is not None:
            row.masked_fill_(masked, -torch.inf)
        if not row.amax() > -torch.inf:  # From such a row, the engine would take any token, or raise.
            raise ValueError("no token is left to choose: every score is -inf, or one is NaN")

    def _catch_up(self, prompt: Sequence[int], output: list[int], like: Any) -> None:
        """Replay the steps that the processors have not seen, on new processors if the engine went back."""
        last, done = self._last, 0
        if last is not None and len(last) < len(output) and last == output[: len(last)]:
            done = len(last) + 1
        elif last is not None:
            self._make()
        for length in range(done, len(output)):
            scores = torch.zeros_like(like)
            scores[output[length]] = _CHOSEN_TOKEN_SCORE
            self._run(prompt, output[:length], scores)
        self._last = list(output)

    def _run(self, prompt: Sequence[int], output: list[int], row: Any) -> Any:
        result = row
        for processor, wants_prompt in self.processors:
            result = run(processor, (list(prompt), output[:]) if wants_prompt else (output[:],), result, row)
        return result


class Job(NamedTuple):
    """The work for one row of an engine's batch: the request's processors, and the ids to give them."""

    row: int
    request: Callable[[Sequence[int], list[int], Any, int, int], None]
    prompt: Sequence[int]
    output: list[int]
    drafts: int = 0
    """The number of tokens at the end of `output` that the engine may still reject."""
    beam: int = 0

    def run(self, row: Any) -> None:
        self.request(self.prompt, self.output, row, self.drafts, self.beam)


def process(logits: Any, jobs: Sequence[Job]) -> Any:
    """Run each job on its row of the `[rows, width]` logits, in place, and return the logits."""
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
