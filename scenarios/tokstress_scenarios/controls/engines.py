"""Processors for serving engines, each broken in one way, after a sound one for the same engine.

A request's `ban` lists tokens, which it may not have until it has generated `until` others.
"""

import logging
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, ClassVar

import torch

from tokstress.offload import for_engine

_SOON = 4
_WIDTH = 1024
"""Ids beyond this are refused."""


def _ban(row: Any, params: Any, generated: int) -> None:
    if params and generated < params.get("until", _SOON):
        row[params["ban"]] = -torch.inf


def _require_valid(params: Any) -> None:
    try:
        _ban(torch.zeros(_WIDTH), params, -1)
    except Exception as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error


class _Validates:
    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        _require_valid(sampling_params.extra_args)


class Vllm(_Validates):
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self.states, self.params = req_states, dict[int, Any]()

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self.params[req_idx] = sampling_params.extra_args
        return bool(sampling_params.extra_args)

    def rows(self, ctx: Any) -> Iterator[tuple[int, int]]:
        return enumerate(ctx.expanded_idx_mapping.tolist())

    def generated(self, row: int, slot: int, ctx: Any) -> int:
        return int(ctx.pos[row] + 1 - self.states.prompt_len.np[slot])

    def apply(self, logits: Any, ctx: Any) -> Any:
        for row, slot in self.rows(ctx):
            _ban(logits[row], self.params.get(slot), self.generated(row, slot, ctx))
        return logits


class ClearsNoSlot(Vllm):
    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        return not sampling_params.extra_args or super().add_request(req_idx, sampling_params)


class LooksUpByRow(Vllm):
    def apply(self, logits: Any, ctx: Any) -> Any:
        order = ctx.idx_mapping_np.tolist()
        for row, slot in self.rows(ctx):
            _ban(logits[row], self.params.get(order.index(slot)), self.generated(row, slot, ctx))
        return logits


class SkipsDrafts(Vllm):
    def rows(self, ctx: Any) -> Iterator[tuple[int, int]]:
        return (each for each in super().rows(ctx) if not ctx.expanded_local_pos[each[0]])


class TakesOutputForPrompt(Vllm):
    def generated(self, row: int, slot: int, ctx: Any) -> int:
        return int(ctx.pos[row] + 1 - self.states.prefill_len.np[slot])


class AssignsAScore(Vllm):
    def apply(self, logits: Any, ctx: Any) -> Any:
        for row, slot in self.rows(ctx):
            logits[row, (self.params[slot] or {}).get("ban", [])] = -20.0
        return logits


class AdmitsAnything(Vllm):
    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        pass


class RaisesHalfWay(Vllm):
    def generated(self, row: int, slot: int, ctx: Any) -> int:
        if (generated := super().generated(row, slot, ctx)) > _SOON and self.params.get(slot):
            raise RuntimeError("the grammar has reached its limit")
        return generated


class RemembersEveryRequest(Vllm):
    seen: ClassVar[list[Any]] = []

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self.seen.append(sampling_params)
        return super().add_request(req_idx, sampling_params)


class VllmV1(_Validates):
    order: tuple[str, ...] = ("remove", "add", "move")

    def __init__(self, vllm_config: Any, device: Any, is_pin_memory: bool) -> None:
        self.rows: dict[int, Any] = {}

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        for name in self.order if batch_update else ():
            getattr(self, name)(batch_update)

    def remove(self, update: Any) -> None:
        self.rows |= dict.fromkeys(update.removed)

    def add(self, update: Any) -> None:
        self.rows |= {index: (params.extra_args, output, 0) for index, params, _, output in update.added}

    def move(self, update: Any) -> None:
        for a, b, direction in update.moved:
            self.rows[b], self.rows[a] = self.rows.get(a), self.rows.get(b) if self.swaps(direction) else None

    def swaps(self, direction: Any) -> bool:
        return bool(direction.name == "SWAP")

    def apply(self, logits: Any) -> Any:
        for index, row in enumerate(logits):
            params, output, start = self.rows.get(index) or (None, (), 0)
            _ban(row, params, len(output) - start)
        return logits


class CountsAgain(VllmV1):
    def add(self, update: Any) -> None:
        self.rows |= {index: (params.extra_args, out, len(out)) for index, params, _, out in update.added}


class MovesOneWay(VllmV1):
    def swaps(self, direction: Any) -> bool:
        return False


class MovesFirst(VllmV1):
    order = ("remove", "move", "add")


class WaitsForARemoval(VllmV1):
    def add(self, update: Any) -> None:
        self.rows |= {
            n: (params.extra_args, out, 0) for n, params, _, out in update.added if params.extra_args
        }


class ClaimsToKeepTheLeader(VllmV1):
    def is_argmax_invariant(self) -> bool:
        return True


class Sglang:
    def __call__(self, logits: Any, custom_param_list: Any = None) -> Any:
        for row, params in zip(logits, custom_param_list, strict=True):
            try:
                _ban(row, params, self.generated(params) if params else 0)
            except Exception as error:
                self.give_up(params["__req__"], error)
        return logits

    def generated(self, params: Any) -> int:
        return len(params["__req__"].output_ids)

    def give_up(self, req: Any, error: Exception) -> None:
        logging.getLogger(__name__).error("%s: %s", type(error).__name__, error)
        req.request_finish(error)  # SGLang itself needs a FINISH_ABORT here


class LetsAnErrorOut(Sglang):
    def give_up(self, req: Any, error: Exception) -> None:
        raise error


class IgnoresTheUncommitted(Sglang):
    supports_uncommitted_output_ids = True


class UsesTheFirstRows(Sglang):
    def __call__(self, logits: Any, custom_param_list: Any = None) -> Any:
        return super().__call__(logits, custom_param_list[:1] * len(logits))


class _Configurable(Sglang):
    factor = 1.0

    def __call__(self, logits: Any, custom_param_list: Any = None) -> Any:
        return super().__call__(logits * self.factor, custom_param_list)


def set_on_the_class() -> Any:
    """dill sends a class that can be imported by its name, and so without this."""
    _Configurable.factor = 2.0
    return _Configurable


class Trtllm:
    def __init__(self) -> None:
        self.steps: OrderedDict[object, int] = OrderedDict()

    def key(self, req_id: int, beam: int) -> object:
        return req_id, beam

    def __call__(self, req_id: int, logits: Any, token_ids: Any, stream_ptr: Any, client_id: Any) -> None:
        for beam, row in enumerate(logits.view(len(token_ids), -1)):
            self.steps[key] = done = self.steps.pop(key := self.key(req_id, beam), -1) + 1
            _ban(row, {"ban": [5]}, done)
        if len(self.steps) > 1000:
            self.steps.popitem(last=False)


class CountsOnTheObject(Trtllm):
    def key(self, req_id: int, beam: int) -> object:
        return beam


class CountsForAllBeams(Trtllm):
    def key(self, req_id: int, beam: int) -> object:
        return req_id


class BansARepeat:
    def __call__(self, req_id: int, logits: Any, token_ids: Any, stream_ptr: Any, client_id: Any) -> None:
        for row, tokens in zip(logits.view(len(token_ids), -1), token_ids, strict=True):
            row[tokens[-1]] = -torch.inf


class Counts:
    """For one request, and it trusts each call to be the next step."""

    def __init__(self, params: dict[str, Any]) -> None:
        self.params, self.calls = params, 0

    def __call__(self, token_ids: list[int], logits: Any) -> Any:
        _ban(logits, self.params, self.calls)
        self.calls += 1
        return logits


AdaptedVllm, AdaptedVllmV1, AdaptedSglang, AdaptedTrtllm = (
    for_engine(each, Counts) for each in ("vllm", "vllm-v1", "sglang", "trtllm")
)
