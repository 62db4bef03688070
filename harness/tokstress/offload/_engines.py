"""`for_engine` turns a factory of per-request processors into a class that a serving engine accepts."""

import copyreg
import sys
from abc import ABCMeta
from collections import OrderedDict
from contextlib import nullcontext
from functools import cache, partial
from http import HTTPStatus
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

import torch

from tokstress.offload._failures import Ending, Isolated, isolated
from tokstress.offload._runner import Factory, Job, Runner, process

_UNCOMMITTED = "__uncommitted_output_ids__"
_MOST_REQUESTS = 4096
_REPEATS = 8
_IDS_LAG = (
    "TensorRT-LLM passed the same ids twice, so they lag behind what was generated. "
    "Start it with disable_overlap_scheduler=True, and without enable_chunked_prefill"
)


class _Adapter:
    """The base of the adapters, each of which implements one engine's interface for logits processors."""

    base: ClassVar[str]
    """The module and name of the engine's own base class."""
    factory: ClassVar[Factory]


class _OfVllm(_Adapter):
    """The code that the adapters for vLLM's two interfaces share."""

    _config: Any = None

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        """Try the factory on a request's parameters, so that bad ones fail only that request."""
        try:
            if sampling_params.extra_args:
                Runner(cls.factory, sampling_params.extra_args)
        except Exception as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error

    def _start(self, sampling_params: Any) -> Isolated | None:
        model = getattr(getattr(self._config, "model_config", None), "hf_config", None)
        ending = Ending(
            [getattr(model, name, None) for name in ("pad_token_id", "bos_token_id")],
            getattr(sampling_params, "all_stop_token_ids", ()),
            partial(_end_in_vllm, sampling_params),
        )
        return isolated(type(self).factory, sampling_params.extra_args, ending)


def _end_in_vllm(sampling_params: Any, message: str) -> None:
    """Ask vLLM to end a request once it has repeated the filler token a few times.

    A processor cannot end a request itself. But a worker in the scheduler's process shares the sampling
    parameters with the scheduler, and so can turn on its repetition detection. In any other worker, the
    request runs to its `max_tokens`.
    """
    if detection := getattr(sys.modules.get("vllm.sampling_params"), "RepetitionDetectionParams", None):
        sampling_params.repetition_detection = detection(max_pattern_size=1, min_count=_REPEATS)


class _Vllm(_OfVllm):
    """The adapter for vLLM's interface in which each request has a fixed slot."""

    base = "vllm.v1.worker.gpu.sample.logits_processor:LogitsProcessor"

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._config, self._states = vllm_config, req_states
        self._slots: dict[int, tuple[Isolated, list[int], list[int]]] = {}
        """Maps each slot to its request's processors, and the prompt and committed output read so far."""

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._slots.pop(req_idx, None)
        if request := self._start(sampling_params):
            self._slots[req_idx] = request, [], []
        return request is not None

    def apply_staged_writes(self) -> None:
        """Do nothing. vLLM calls this method, but this adapter stages no writes."""

    def apply(self, logits: Any, ctx: Any) -> Any:
        if self._slots.keys().isdisjoint(ctx.idx_mapping_np.tolist()):
            return logits
        fields = (ctx.expanded_idx_mapping, ctx.expanded_local_pos, ctx.pos, ctx.input_ids)
        slots, offsets, positions, inputs = torch.stack([each.long() for each in fields]).tolist()
        # vLLM discards the logits of a row that is in the middle of its prefill, so such rows are skipped.
        filled = self._states.prefill_len.np
        rows = [n for n, slot in enumerate(slots) if slot in self._slots and positions[n] + 1 >= filled[slot]]
        self._read({slots[n]: positions[n] + 1 for n in rows if not offsets[n]})
        jobs = []
        for n in rows:
            request, prompt, output = self._slots[slots[n]]
            jobs.append(Job(n, request, prompt, output + inputs[n - offsets[n] + 1 : n + 1], offsets[n]))
        return process(logits, jobs)

    def _read(self, lengths: dict[int, int]) -> None:
        """Fetch from the device, in one read, the tokens that were committed since the last step.

        `lengths` maps each slot to the number of tokens that it now has.
        """
        cells = [
            (slot, column)
            for slot, length in lengths.items()
            for column in range(sum(map(len, self._slots[slot][1:])), length)
        ]
        if not cells:
            return
        slots, columns = map(list, zip(*cells, strict=True))
        tokens = self._states.all_token_ids.gpu[slots, columns].tolist()
        for (slot, column), token in zip(cells, tokens, strict=True):
            _, prompt, output = self._slots[slot]
            if column < self._states.prompt_len.np[slot]:
                prompt.append(token)
            else:
                output.append(token)


class _VllmV1(_OfVllm):
    """The adapter for vLLM's V1 interface, in which requests are added, removed and moved between rows."""

    base = "vllm.v1.sample.logits_processor:LogitsProcessor"

    def __init__(self, vllm_config: Any, device: Any, is_pin_memory: bool) -> None:
        self._config = vllm_config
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
            request = self._start(params)
            rows[index] = request and (request, prompt or [], output)
        for source, target, direction in batch_update.moved:
            moved = rows.get(source)
            displaced = rows.get(target) if direction.name == "SWAP" else None
            rows[target], rows[source] = moved, displaced

    def apply(self, logits: Any) -> Any:
        return process(logits, [Job(index, *each) for index, each in self._rows.items() if each])


class _Sglang(_Adapter):
    """The adapter for SGLang.

    SGLang makes a new instance for each step, so the state is kept on its request object, and ends with that.
    """

    base = "sglang.srt.sampling.custom_logit_processor:CustomLogitProcessor"
    supports_uncommitted_output_ids = True

    def __call__(self, logits: Any, custom_param_list: list[dict[str, Any] | None] | None = None) -> Any:
        jobs = []
        for index, params in enumerate(custom_param_list or ()):
            if not params:
                continue
            req, uncommitted = params["__req__"], params.get(_UNCOMMITTED, ())
            if not hasattr(req, "tokstress_request"):
                own = {key: each for key, each in params.items() if key not in ("__req__", _UNCOMMITTED)}
                req.tokstress_request = isolated(type(self).factory, own, _ending_in_sglang(req))
            if request := req.tokstress_request:
                output = [*req.output_ids, *uncommitted]
                jobs.append(Job(index, request, req.origin_input_ids, output, len(uncommitted)))
        return process(logits, jobs)


def _ending_in_sglang(req: Any) -> Ending:
    def abort(message: str) -> None:
        if scheduling := sys.modules.get("sglang.srt.managers.schedule_batch"):
            req.to_finish = scheduling.FINISH_ABORT(message, HTTPStatus.BAD_REQUEST, "BadRequestError")

    tokenizer = getattr(req, "tokenizer", None)
    stop_ids = [
        getattr(req, "eos_token_ids", None),
        getattr(getattr(req, "sampling_params", None), "stop_token_ids", None),
        getattr(tokenizer, "additional_stop_token_ids", None),
        [getattr(tokenizer, "eos_token_id", None)],
    ]
    return Ending(
        [getattr(tokenizer, name, None) for name in ("pad_token_id", "bos_token_id")],
        {token for each in stop_ids for token in each or () if token is not None},
        abort,
    )


class _Trtllm(_Adapter):
    """The adapter for TensorRT-LLM.

    That engine never says when a request has ended, so the adapter keeps the state of the most recently seen
    requests.
    """

    base = "tensorrt_llm.sampling_params:LogitsProcessor"

    def __init__(self, **params: Any) -> None:
        self._params, self._forgotten = params, -1
        self._requests: OrderedDict[int, tuple[list[int], Isolated | None]] = OrderedDict()
        if params:
            Runner(type(self).factory, params)  # Bad parameters fail here, and not in the engine.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for req_id, (prompt, request) in list(self._requests.items()):
            if isinstance(request, dict):  # earlier releases stored each beam's runner
                self._requests[req_id] = prompt, self._start(prompt)

    def _start(self, prompt: list[int]) -> Isolated | None:
        """Make a request's processors.

        The engine tells us no special tokens, so the filler is the prompt's first token, which usually is
        one.
        """
        return isolated(type(self).factory, self._params, Ending(prompt[:1]))

    def __call__(
        self,
        req_id: int,
        logits: Any,
        token_ids: list[list[int]],
        stream_ptr: int | None,
        client_id: int | None,
    ) -> None:
        is_new = req_id not in self._requests
        if is_new:
            self._requests[req_id] = list(token_ids[0]), self._start(token_ids[0])
        prompt, request = self._requests[req_id]
        self._requests.move_to_end(req_id)
        if request and is_new and req_id <= self._forgotten:
            request.fail(RuntimeError("it may have been forgotten; give each request its own object"))
        if request and not is_new and len(token_ids[0]) == len(prompt):
            request.fail(RuntimeError(_IDS_LAG))
        if len(self._requests) > _MOST_REQUESTS:
            self._forgotten = max(self._forgotten, self._requests.popitem(last=False)[0])
        if request is None:
            return
        jobs = [Job(n, request, prompt, tokens[len(prompt) :], beam=n) for n, tokens in enumerate(token_ids)]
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
    """The metaclass of the classes that `for_engine` makes.

    Such a class cannot be imported by name, so it is pickled as the call that made it.
    """

    engine: str
    factory: Factory


@cache
def for_engine(engine: str, factory: Factory) -> Any:
    """Return a logits processor class for the engine `vllm`, `vllm-v1`, `sglang` or `trtllm`.

    `factory(params)` gets one request's parameters, and returns a processor for that request, a list of
    processors, or None. Each processor takes `(token_ids, logits)` or `(prompt_ids, token_ids, logits)` for
    one row, on the CPU.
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


def _reduce(cls: _Made) -> Any:
    """Pickle a class as the `for_engine` call that made it, or by its name if it is a user's subclass."""
    return (for_engine, (cls.engine, cls.factory)) if "factory" in vars(cls) else cls.__qualname__


copyreg.pickle(_Made, _reduce)
