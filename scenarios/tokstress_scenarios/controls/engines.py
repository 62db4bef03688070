"""These are logits processors for serving engines: for each engine a sound one, and then broken ones.

A request's `ban` parameter lists tokens, which are banned until the request has generated `until` tokens.
"""

import logging
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, ClassVar

import torch

from tokstress.offload import for_engine

_SOON = 4
_WIDTH = 1024
"""The width of the vocabulary against which a request's `ban` is validated."""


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
    """This is a sound processor for vLLM, which keeps each request's parameters by its slot."""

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
    """A request with no parameters inherits those of the previous request in its slot."""

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        return not sampling_params.extra_args or super().add_request(req_idx, sampling_params)


class LooksUpByRow(Vllm):
    """This processor looks parameters up by a request's position in the batch, and not by its slot."""

    def apply(self, logits: Any, ctx: Any) -> Any:
        order = ctx.idx_mapping_np.tolist()
        for row, slot in self.rows(ctx):
            _ban(logits[row], self.params.get(order.index(slot)), self.generated(row, slot, ctx))
        return logits


class SkipsDrafts(Vllm):
    """This processor does not ban anything in the rows of draft tokens."""

    def rows(self, ctx: Any) -> Iterator[tuple[int, int]]:
        return (each for each in super().rows(ctx) if not ctx.expanded_local_pos[each[0]])


class TakesOutputForPrompt(Vllm):
    """This processor forgets how many tokens a request had generated before it was preempted."""

    def generated(self, row: int, slot: int, ctx: Any) -> int:
        return int(ctx.pos[row] + 1 - self.states.prefill_len.np[slot])


class AssignsAScore(Vllm):
    """This processor assigns a finite score to its tokens, which unmasks any that were already masked."""

    def apply(self, logits: Any, ctx: Any) -> Any:
        for row, slot in self.rows(ctx):
            logits[row, (self.params[slot] or {}).get("ban", [])] = -20.0
        return logits


class AdmitsAnything(Vllm):
    """This processor does not validate parameters, so bad ones raise inside the engine's batch."""

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        pass


class RaisesHalfWay(Vllm):
    """This processor raises in the middle of one request, which ends the whole batch."""

    def generated(self, row: int, slot: int, ctx: Any) -> int:
        if (generated := super().generated(row, slot, ctx)) > _SOON and self.params.get(slot):
            raise RuntimeError("the grammar has reached its limit")
        return generated


class RemembersEveryRequest(Vllm):
    """This processor leaks memory by keeping the parameters of every request."""

    seen: ClassVar[list[Any]] = []

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self.seen.append(sampling_params)
        return super().add_request(req_idx, sampling_params)


class VllmV1(_Validates):
    """This is a sound processor for vLLM's V1 interface, which follows each request from row to row."""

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
    """This processor starts counting from zero when a preempted request comes back with its output."""

    def add(self, update: Any) -> None:
        self.rows |= {index: (params.extra_args, out, len(out)) for index, params, _, out in update.added}


class MovesOneWay(VllmV1):
    """This processor treats a swap of two rows as a move, and so loses one request's state."""

    def swaps(self, direction: Any) -> bool:
        return False


class MovesFirst(VllmV1):
    """This processor applies a batch's moves before its additions, which is the wrong order."""

    order = ("remove", "move", "add")


class WaitsForARemoval(VllmV1):
    """This processor keeps a row's old state when a request with no parameters takes the row over."""

    def add(self, update: Any) -> None:
        self.rows |= {
            n: (params.extra_args, out, 0) for n, params, _, out in update.added if params.extra_args
        }


class ClaimsToKeepTheLeader(VllmV1):
    """This processor claims never to change the top token, although it may ban that token."""

    def is_argmax_invariant(self) -> bool:
        return True


class Sglang:
    """This is a sound processor for SGLang, which ends a request whose parameters are bad."""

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
    """This processor lets one request's error escape, which ends the whole batch."""

    def give_up(self, req: Any, error: Exception) -> None:
        raise error


class IgnoresTheUncommitted(Sglang):
    """This processor claims to handle uncommitted output ids, but does not count them."""

    supports_uncommitted_output_ids = True


class UsesTheFirstRows(Sglang):
    """This processor applies the first request's parameters to every row."""

    def __call__(self, logits: Any, custom_param_list: Any = None) -> Any:
        return super().__call__(logits, custom_param_list[:1] * len(logits))


class _Configurable(Sglang):
    factor = 1.0

    def __call__(self, logits: Any, custom_param_list: Any = None) -> Any:
        return super().__call__(logits * self.factor, custom_param_list)


def set_on_the_class() -> Any:
    """Return a class whose setting is lost in the worker, because dill sends an importable class by name."""
    _Configurable.factor = 2.0
    return _Configurable


class Trtllm:
    """This is a sound processor for TensorRT-LLM, which counts steps for each request and beam."""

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
    """This processor shares its count of steps between requests."""

    def key(self, req_id: int, beam: int) -> object:
        return beam


class CountsForAllBeams(Trtllm):
    """This processor shares its count of steps between the beams of a request."""

    def key(self, req_id: int, beam: int) -> object:
        return req_id


class BansARepeat:
    """This processor bans the last token, which is the wrong one when the engine's ids lag by a step."""

    def __call__(self, req_id: int, logits: Any, token_ids: Any, stream_ptr: Any, client_id: Any) -> None:
        for row, tokens in zip(logits.view(len(token_ids), -1), token_ids, strict=True):
            row[tokens[-1]] = -torch.inf


class Counts:
    """This processor serves one request, and assumes that each call is the next step.

    `for_engine` adapts it.
    """

    def __init__(self, params: dict[str, Any]) -> None:
        self.params, self.calls = params, 0

    def __call__(self, token_ids: list[int], logits: Any) -> Any:
        _ban(logits, self.params, self.calls)
        self.calls += 1
        return logits


AdaptedVllm, AdaptedVllmV1, AdaptedSglang, AdaptedTrtllm = (
    for_engine(each, Counts) for each in ("vllm", "vllm-v1", "sglang", "trtllm")
)
