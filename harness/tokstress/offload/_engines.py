"""`for_engine`: one factory of per-request processors, as a class that a serving engine accepts."""

import copyreg
from abc import ABCMeta
from collections import OrderedDict
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

import torch

from tokstress.offload._runner import Factory, Job, Runner, process, runner_for

_UNCOMMITTED = "__uncommitted_output_ids__"
_MOST_REQUESTS = 4096


class _Adapter:
    base: ClassVar[str]
    """The module and name of the engine's own base class."""
    factory: ClassVar[Factory]


class _OfVllm(_Adapter):
    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        """So that bad parameters fail their own request, and not the engine."""
        try:
            runner_for(cls.factory, sampling_params.extra_args)
        except Exception as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error


class _Vllm(_OfVllm):
    base = "vllm.v1.worker.gpu.sample.logits_processor:LogitsProcessor"

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._states = req_states
        self._slots: dict[int, tuple[Runner, list[int], list[int]]] = {}
        """With the prompt and the committed output, as far as they have been read."""

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._slots.pop(req_idx, None)
        if runner := runner_for(type(self).factory, sampling_params.extra_args):
            self._slots[req_idx] = runner, [], []
        return runner is not None

    def apply_staged_writes(self) -> None:
        """It stages none."""

    def apply(self, logits: Any, ctx: Any) -> Any:
        if self._slots.keys().isdisjoint(ctx.idx_mapping_np.tolist()):
            return logits
        fields = (ctx.expanded_idx_mapping, ctx.expanded_local_pos, ctx.pos, ctx.input_ids)
        slots, offsets, positions, inputs = torch.stack([each.long() for each in fields]).tolist()
        # A row in the middle of a prefill is thrown away.
        filled = self._states.prefill_len.np
        rows = [n for n, slot in enumerate(slots) if slot in self._slots and positions[n] + 1 >= filled[slot]]
        self._read({slots[n]: positions[n] + 1 for n in rows if not offsets[n]})
        jobs = []
        for n in rows:
            runner, prompt, output = self._slots[slots[n]]
            jobs.append(Job(n, runner, prompt, output + inputs[n - offsets[n] + 1 : n + 1]))
        return process(logits, jobs)

    def _read(self, lengths: dict[int, int]) -> None:
        """The tokens that have been committed since the last step, all at once."""
        cells = [
            (slot, column)
            for slot, length in lengths.items()
            for column in range(sum(map(len, self._slots[slot][1:])), length)
        ]
        tokens = (
            self._states.all_token_ids.gpu[*map(list, zip(*cells, strict=True))].tolist() if cells else []
        )
        for (slot, column), token in zip(cells, tokens, strict=True):
            _, prompt, output = self._slots[slot]
            (prompt if column < self._states.prompt_len.np[slot] else output).append(token)


class _VllmV1(_OfVllm):
    base = "vllm.v1.sample.logits_processor:LogitsProcessor"

    def __init__(self, vllm_config: Any, device: Any, is_pin_memory: bool) -> None:
        self._rows: dict[int, Any] = {}

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        if batch_update is None:
            return
        rows = self._rows
        for index in batch_update.removed:
            rows.pop(index, None)
        for index, params, prompt, output in batch_update.added:
            runner = runner_for(type(self).factory, params.extra_args)
            rows[index] = runner and (runner, prompt or [], output)
        for source, target, direction in batch_update.moved:
            rows[target], rows[source] = (
                rows.get(source),
                rows.get(target) if direction.name == "SWAP" else None,
            )

    def apply(self, logits: Any) -> Any:
        return process(logits, [Job(index, *each) for index, each in self._rows.items() if each])


class _Sglang(_Adapter):
    """It is built anew for each step, so state is kept on the request, and ends with that."""

    base = "sglang.srt.sampling.custom_logit_processor:CustomLogitProcessor"
    supports_uncommitted_output_ids = True

    def __call__(self, logits: Any, custom_param_list: list[dict[str, Any] | None] | None = None) -> Any:
        jobs = []
        for index, params in enumerate(custom_param_list or ()):
            if not params:
                continue
            request = params["__req__"]
            if not hasattr(request, "tokstress_runner"):
                own = {key: each for key, each in params.items() if key not in ("__req__", _UNCOMMITTED)}
                request.tokstress_runner = runner_for(type(self).factory, own)
            if runner := request.tokstress_runner:
                output = [*request.output_ids, *params.get(_UNCOMMITTED, ())]
                jobs.append(Job(index, runner, request.origin_input_ids, output))
        return process(logits, jobs)


class _Trtllm(_Adapter):
    """Nothing tells it of a request's end, so it remembers those that it met last."""

    base = "tensorrt_llm.sampling_params:LogitsProcessor"

    def __init__(self, **params: Any) -> None:
        self._params, self._forgotten = params, -1
        self._requests: OrderedDict[int, tuple[list[int], dict[int, Runner | None]]] = OrderedDict()
        runner_for(type(self).factory, params)  # so that bad ones fail here, and not in the engine

    def __call__(
        self,
        req_id: int,
        logits: Any,
        token_ids: list[list[int]],
        stream_ptr: int | None,
        client_id: int | None,
    ) -> None:
        if req_id not in self._requests and req_id <= self._forgotten:
            raise RuntimeError(f"request {req_id} may have been forgotten; give each request its own object")
        prompt, beams = self._requests.setdefault(req_id, (list(token_ids[0]), {}))
        self._requests.move_to_end(req_id)
        if len(self._requests) > _MOST_REQUESTS:
            self._forgotten = max(self._forgotten, self._requests.popitem(last=False)[0])
        jobs = []
        for beam, tokens in enumerate(token_ids):
            if beam not in beams:
                beams[beam] = runner_for(type(self).factory, self._params)
            if runner := beams[beam]:
                jobs.append(Job(beam, runner, prompt, tokens[len(prompt) :]))
        stream = (
            nullcontext() if stream_ptr is None else torch.cuda.stream(torch.cuda.ExternalStream(stream_ptr))
        )
        with stream:
            process(logits.view(-1, logits.shape[-1]), jobs)


_ADAPTERS: dict[str, type[_Adapter]] = {
    "vllm": _Vllm,
    "vllm-v1": _VllmV1,
    "sglang": _Sglang,
    "trtllm": _Trtllm,
}


class _Made(ABCMeta):
    """A class that has no name to be imported by, and so pickles as the call that made it."""

    engine: str
    factory: Factory


@cache
def for_engine(engine: str, factory: Factory) -> Any:
    """A class for `vllm`, `vllm-v1`, `sglang` or `trtllm`.

    `factory(params)` gets one request's parameters, and returns a processor for it, a list of them, or None.
    Each takes `(token_ids, logits)` or `(prompt_ids, token_ids, logits)` for one row, on the CPU.
    """
    if engine not in _ADAPTERS:
        raise ValueError(f"unknown engine {engine!r}; choose from {', '.join(_ADAPTERS)}")
    if not callable(factory):
        raise TypeError(f"the factory must be a function of one request's parameters; got {factory!r:.80}")
    adapter = _ADAPTERS[engine]
    module, _, name = adapter.base.partition(":")
    bases = [getattr(import_module(module), name)] if find_spec(module.partition(".")[0]) else []
    members = {"engine": engine, "factory": staticmethod(factory), "__module__": __name__}
    return _Made(f"ForEngine{adapter.__name__[1:]}", (adapter, *bases), members)


copyreg.pickle(_Made, lambda cls: (for_engine, (cls.engine, cls.factory)))
