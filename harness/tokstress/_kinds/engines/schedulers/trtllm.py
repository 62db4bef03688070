"""Imitates TensorRT-LLM, which calls a processor on one request's beams at a time, to edit them in place."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tokstress._kinds.engines.history import Client, Setup
from tokstress._kinds.engines.schedulers.scheduler import Live, Refused, Scheduler, parameters
from tokstress._signatures import signature_of


class Trtllm(Scheduler):
    name, read_against = "trtllm", "TensorRT-LLM's _execute_logit_post_processors"
    shape = "__call__(req_id, logits, token_ids, stream_ptr, client_id)"
    events = ("wait", "front")

    @staticmethod
    def fits(target: type) -> bool:
        return len(parameters(inspect.getattr_static(target, "__call__"))) == 5

    def __init__(self, target: Any, setup: Setup) -> None:
        super().__init__(target, setup)
        self.processor: dict[str, Any] = {}
        """The processor for each set of parameters. In this engine they are arguments of the constructor."""
        self._takes_params = bool(signature_of(target).parameters)

    def objects(self, clients: Sequence[Client]) -> list[Any]:
        for each in clients:
            with suppress(Refused):
                self.add(Live(0, each, []))
        return list(self.processor.values())

    def add(self, live: Live) -> None:
        if self._key(live) not in self.processor:
            params = live.params() if self._takes_params else None
            try:  # the caller builds the processor, so an error here never reaches the engine
                self.processor[self._key(live)] = self.target(**params or {})
            except Exception as error:
                raise Refused(f"it cannot be built with them: {type(error).__name__}: {error}") from None

    def _key(self, live: Live) -> str:
        return live.client.params if self._takes_params else ""

    def apply(self, batch: list[Live], logits: Any) -> Any:
        for live, rows in zip(batch, logits.split([len(each.outputs) for each in batch]), strict=True):
            tokens = [[*live.client.prompt, *each[: -live.unstored or None]] for each in live.outputs]
            shaped = rows[:, None] if self.setup.beams_first else rows[None]
            self.processor[self._key(live)](live.id, shaped, tokens, None, None)
        return logits
