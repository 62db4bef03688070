"""Imitates vLLM's second model runner: one processor, a slot for each request, and rows in any order."""

import inspect
from typing import Any

from tokstress._kinds.engines.history import Setup
from tokstress._kinds.engines.schedulers import stand_ins
from tokstress._kinds.engines.schedulers.scheduler import Live, Scheduler, checked, parameters
from tokstress._kinds.engines.schedulers.stand_ins import StagedWriteTensor, UvaBackedTensor
from tokstress._subjects.devices import load_torch

LONGEST_PROMPT = 512


class Vllm(Scheduler):
    name, read_against = "vllm", "vLLM 0.36.0, vllm/v1/worker/gpu/sample/"
    shape = "apply(logits, ctx)"
    events = ("preempt", "wait", "prefill", "draft", "front")
    keeps_masks = True
    fields = stand_ins.SAMPLING_FIELDS
    objection_to = staticmethod(stand_ins.objection_to)

    @staticmethod
    def fits(target: type) -> bool:
        is_built_so = len(parameters(inspect.getattr_static(target, "__init__"))) == 2
        has_slots = is_built_so or hasattr(target, "add_request")
        return has_slots and len(parameters(getattr(target, "apply", None))) == 2

    def __init__(self, target: Any, setup: Setup) -> None:
        super().__init__(target, setup)
        torch, longest = load_torch(), LONGEST_PROMPT + setup.length + stand_ins.MOST_DRAFTS

        def zeros(*shape: int) -> Any:
            return torch.zeros(setup.slots, *shape, dtype=torch.int32)

        lengths = [UvaBackedTensor(each, each.numpy(), zeros()) for each in (zeros(), zeros())]
        self._states = stand_ins.LogitsProcRequestState(
            torch.device("cpu"),
            setup.slots,
            setup.width,
            StagedWriteTensor(zeros(longest)),
            lengths[0],
            lengths[1],
            StagedWriteTensor(zeros()),
        )
        self._free = list(reversed(range(setup.slots)))
        self._slots: dict[Live, int] = {}
        self._arrivals: list[tuple[Live, Any]] = []
        self._is_wanted = [False] * setup.slots
        self.processor = target(stand_ins.vllm_config(setup, longest), self._states)

    def add(self, live: Live) -> None:
        self._arrivals.append((live, stand_ins.admitted(live, self.target, self.setup)))

    def remove(self, live: Live) -> None:
        """Free the request's slot. As in vLLM, the processor is not told."""
        self._arrivals = [each for each in self._arrivals if each[0] is not live]
        if live in self._slots:
            self._free.append(self._slots.pop(live))

    def schedule(self, wanted: list[Live], *, notify: bool) -> list[Live]:
        states, arrivals = self._states, self._arrivals
        self._arrivals = []
        for live, params in arrivals:  # at this point, only the tensors on the host are up to date
            slot = self._slots[live] = self._free.pop()
            live.remark = f"slot {slot}"
            states.prompt_len.np[slot] = len(live.client.prompt)
            states.prefill_len.np[slot] = len(live.client.prompt) + len(live.outputs[0])
            add = getattr(self.processor, "add_request", None)
            self._is_wanted[slot] = add is None or add(slot, params) not in (False,)
        # as in vLLM, an earlier request's tokens stay beyond the new length
        for live, slot in self._slots.items():
            tokens = [*live.client.prompt, *live.outputs[0]]
            states.all_token_ids.gpu.numpy()[slot, : len(tokens)] = tokens
            states.total_len.gpu.numpy()[slot] = len(tokens)
        if arrivals:
            for each in (states.prompt_len, states.prefill_len):
                each.gpu = each.cpu.clone()  # vLLM has a new tensor here after each flush
            if hasattr(self.processor, "apply_staged_writes"):
                self.processor.apply_staged_writes()
        return wanted

    def apply(self, batch: list[Live], logits: Any) -> Any:
        import numpy

        slots = numpy.array([self._slots[each] for each in batch], "int64")
        if not any(self._is_wanted[each] for each in slots):
            return logits
        rows, ends = [], []
        for live, slot in zip(batch, slots, strict=True):
            for offset, output in enumerate(live.sequences()):
                tokens = [*live.client.prompt, *output][: -live.unread or None]
                rows.append((slot, offset, tokens[-1], len(tokens) - 1))
            ends.append(len(tokens))
        torch = load_torch()
        by_row, offsets, inputs, positions = map(torch.from_numpy, numpy.array(rows, "int32").T.copy())
        context = stand_ins.LogitsContext(
            by_row.long(),
            torch.tensor(slots),
            slots,
            offsets,
            inputs,
            positions.long(),
            numpy.array(ends, "int32"),
        )
        return checked(self.processor.apply(logits, context), logits)
