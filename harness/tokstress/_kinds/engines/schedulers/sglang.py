"""Imitates SGLang, which builds the processor anew at each step and passes it each row's parameters."""

import inspect
import weakref
from array import array
from dataclasses import dataclass, fields
from typing import Any

from tokstress._kinds.engines.history import Setup
from tokstress._kinds.engines.schedulers.scheduler import Live, Scheduler, checked, parameters

UNCOMMITTED = "__uncommitted_output_ids__"


@dataclass
class SamplingParams:
    """A stand-in for SGLang's `SamplingParams`, with the fields that a client sets."""

    custom_params: dict[str, Any] | None = None
    max_new_tokens: int | None = 128
    stop: Any = None
    stop_token_ids: Any = None
    stop_regex: Any = None
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 1 << 30
    min_p: float = 0.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    repetition_penalty: float = 1.0
    min_new_tokens: int = 0
    n: int = 1
    beam_width: int | None = None
    json_schema: str | None = None
    regex: str | None = None
    ebnf: str | None = None
    structural_tag: str | None = None
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    no_stop_trim: bool = False
    stream_interval: int | None = None
    logit_bias: dict[str, float] | None = None
    sampling_seed: int | None = None
    watermark: Any = None


_FIELDS = frozenset(each.name for each in fields(SamplingParams)) - {"custom_params"}


class Req:
    """A stand-in for SGLang's request object."""

    def __init__(self, live: Live, setup: Setup) -> None:
        self.rid = f"{live.id:032x}"
        self.origin_input_ids, self.output_ids = array("q", live.client.prompt), array("q")
        self.vocab_size = setup.width
        self.tokenizer = self.eos_token_ids = None
        self.to_finish: Any = None
        given = live.params()
        own = {name: value for name, value in (given or {}).items() if name in _FIELDS}
        custom = None if given is None else given | {"__req__": weakref.proxy(self)}
        self.sampling_params = SamplingParams(custom, **{"max_new_tokens": setup.length, **own})

    def request_finish(self, reason: Any) -> None:
        self.to_finish = reason


class Sglang(Scheduler):
    name, read_against = "sglang", "SGLang 1.0.1, sglang/srt/sampling/custom_logit_processor.py"
    shape = "__call__(logits, custom_param_list)"
    # To a processor, a retracted request looks the same as one that waits.
    events = ("wait", "prefill", "draft", "front")
    fields = _FIELDS

    @staticmethod
    def fits(target: type) -> bool:
        names = parameters(inspect.getattr_static(target, "__call__"))
        return len(names) == 2 and (names[0] in ("logits", "scores") or "param" in names[1])

    @staticmethod
    def objection_to(value: Any) -> str:
        if not isinstance(value, dict | list):
            return ""
        parts = value.values() if isinstance(value, dict) else value
        is_nested = any(isinstance(each, dict | list) for each in parts)
        return "a scalar, or a list or an object of scalars" if is_nested else ""

    def __init__(self, target: Any, setup: Setup) -> None:
        super().__init__(target, setup)
        if setup.speculates and not getattr(target, "supports_uncommitted_output_ids", False):
            raise ValueError("it is given no draft rows")
        self.processor = target()
        self._requests: dict[Live, Req] = {}

    def add(self, live: Live) -> None:
        self._requests[live] = Req(live, self.setup)

    def remove(self, live: Live) -> None:
        del self._requests[live]

    def schedule(self, wanted: list[Live], *, notify: bool) -> list[Live]:
        most = max((len(each.drafts) for each in wanted), default=0)
        for live in wanted:  # SGLang gives every request the same number of rows
            live.drafts += [0] * (most - len(live.drafts))
        return wanted

    def apply(self, batch: list[Live], logits: Any) -> Any:
        rows = []
        for live in batch:
            request, output = self._requests[live], live.outputs[0]
            params = request.sampling_params.custom_params
            request.output_ids.extend(output[len(request.output_ids) : -live.unstored or None])
            queued = output[len(request.output_ids) :]
            for n in range(len(live.drafts) + 1):
                is_ahead = params and (queued or live.drafts)
                rows.append({**(params or {}), UNCOMMITTED: queued + live.drafts[:n]} if is_ahead else params)
        self.processor = self.target()
        return checked(self.processor(logits, rows), logits)
