"""Imitates vLLM's first model runner, which tells one processor how the rows of a persistent batch change."""

from typing import Any

from tokstress._kinds.engines.history import MOVED, Setup
from tokstress._kinds.engines.schedulers import stand_ins
from tokstress._kinds.engines.schedulers.scheduler import Live, Scheduler, checked
from tokstress._kinds.engines.schedulers.vllm import LONGEST_PROMPT
from tokstress._subjects.devices import load_torch


class VllmV1(Scheduler):
    name, read_against = "vllm-v1", "vLLM 0.33.0, vllm/v1/sample/logits_processor/ and gpu_input_batch.py"
    shape = "update_state(batch_update) and apply(logits)"
    # This runner does not allow drafts together with a custom processor.
    events = ("preempt", "wait", "prefill", "front", "notify")
    fields = stand_ins.SAMPLING_FIELDS
    objection_to = staticmethod(stand_ins.objection_to)

    @staticmethod
    def fits(target: type) -> bool:
        return hasattr(target, "update_state") and hasattr(target, "apply")

    def __init__(self, target: Any, setup: Setup) -> None:
        super().__init__(target, setup)
        config = stand_ins.vllm_config(setup, LONGEST_PROMPT + setup.length)
        self.processor = target(config, load_torch().device("cpu"), False)
        self.keeps_the_best = getattr(self.processor, "is_argmax_invariant", lambda: False)()
        self._directions = stand_ins.directions(target)
        self._rows: list[Live | None] = []
        self._params: dict[Live, Any] = {}

    def add(self, live: Live) -> None:
        self._params[live] = stand_ins.admitted(live, self.target, self.setup)

    def remove(self, live: Live) -> None:
        del self._params[live]
        self._rows = [None if each is live else each for each in self._rows]

    def schedule(self, wanted: list[Live], *, notify: bool) -> list[Live]:
        """Send the batch update. A request left out of a step is removed, and later added again."""
        rows = [each if each in wanted else None for each in self._rows]
        empty = [index for index, each in enumerate(rows) if each is None]
        added, moved = [], list[tuple[int, int, Any]]()
        for live in (each for each in wanted if each not in self._rows):
            index = empty.pop(0) if empty else len(rows)  # a row that is reused is not listed as removed
            rows[index : index + 1] = [live]
            added.append((index, self._params[live], list(live.client.prompt), live.outputs[0]))
        removed = list(empty)
        for index in empty:
            last = max((n for n, each in enumerate(rows) if each), default=-1)
            if index < last:
                rows[index], rows[last] = rows[last], None
                moved.append((last, index, self._directions.UNIDIRECTIONAL))
                # vLLM's source does not list the move's target as removed, but its manual's example does.
                removed = [each for each in removed if notify or each != index]
        batch = list(filter(None, rows))
        if batch and (index := batch.index(wanted[0])):
            batch[0], batch[index] = batch[index], batch[0]
            pair = (0, index) if len(batch) % 2 else (index, 0)
            moved.append((*pair, self._directions.SWAP))
        for row, live in enumerate(batch):
            has_moved = any(row in each[:2] for each in moved)
            remarks = [] if live in self._rows else ["added"]
            if has_moved:
                remarks.append(MOVED)
            live.remark = ", ".join(remarks)
        self._rows = [*batch]
        update = stand_ins.BatchUpdate(len(batch), removed[::-1], added, moved)
        self.processor.update_state(update if removed or added or moved else None)
        return batch

    def apply(self, batch: list[Live], logits: Any) -> Any:
        return checked(self.processor.apply(logits), logits)
