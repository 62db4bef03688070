"""Stand-ins for the types that vLLM passes to a processor. A test compares their fields with vLLM's."""

import sys
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any

from tokstress._kinds.engines.history import Setup
from tokstress._kinds.engines.schedulers.scheduler import Live, Refused

MOST_DRAFTS = 3


@dataclass
class SamplingParams:
    extra_args: dict[str, Any] | None = None
    n: int = 1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    watermarking: bool | None = None
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: list[str] = field(default_factory=list)
    stop_token_ids: list[int] = field(default_factory=list)
    ignore_eos: bool = False
    max_tokens: int | None = 16
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    prompt_logprob_token_ids: Any = None
    prompt_logprob_start: int | None = None
    logprob_token_ids: list[int] | None = None
    flat_logprobs: bool = False
    detokenize: bool = True
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    output_kind: Any = None
    stream_interval: int | None = None
    skip_clone: bool = False
    output_text_buffer_length: int = 0
    structured_outputs: Any = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] = field(default_factory=list)
    skip_reading_prefix_cache: bool | None = None
    thinking_token_budget: int | None = None
    repetition_detection: Any = None
    routed_experts_prompt_start: int = 0
    trace_decode_token_ids: list[int] | None = None

    eos_token_id = bad_words_token_ids = None  # these come from a tokenizer, and there is none

    @property
    def all_stop_token_ids(self) -> set[int]:
        return set(self.stop_token_ids)


SAMPLING_FIELDS = frozenset(each.name for each in fields(SamplingParams)) - {"extra_args"}


def objection_to(value: Any) -> str:
    """If vLLM's `vllm_xargs` would reject this value, say what it accepts. Otherwise return ""."""
    is_flat = all(isinstance(e, str | int | float) for e in (value if isinstance(value, list) else [value]))
    return "" if is_flat else "a text, a number, or a list of those"


def admitted(live: Live, cls: Any, setup: Setup) -> Any:
    """Return the request's sampling parameters, or raise `Refused` if the processor's class rejects them."""
    given = live.params()
    own = {name: value for name, value in (given or {}).items() if name in SAMPLING_FIELDS}
    with suppress(AttributeError, ValueError):  # JSON's keys are text
        own["logit_bias"] = {int(token): bias for token, bias in own.get("logit_bias", 0).items()}
    params = SamplingParams(given, **{"max_tokens": setup.length, **own})
    try:
        if hasattr(cls, "validate_params"):
            cls.validate_params(params)
    except ValueError as error:
        raise Refused(f"validate_params refuses it: {error}") from None
    return params


def vllm_config(setup: Setup, longest: int) -> Any:
    model = SimpleNamespace(
        max_model_len=longest, get_vocab_size=lambda: setup.width, hf_config=SimpleNamespace()
    )
    model.hf_config.vocab_size = setup.width
    return SimpleNamespace(
        model_config=model,
        scheduler_config=SimpleNamespace(max_num_seqs=setup.slots),
        speculative_config=SimpleNamespace(num_speculative_tokens=MOST_DRAFTS) if setup.speculates else None,
    )


class MoveDirectionality(Enum):
    UNIDIRECTIONAL = auto()
    SWAP = auto()


def directions(cls: type) -> Any:
    """Return the `MoveDirectionality` enum that the processor's class compares with, or else our stand-in."""
    homes = [*(each.__module__ for each in cls.__mro__), "vllm.v1.sample.logits_processor"]
    found = (getattr(sys.modules.get(name), "__dict__", {}).get("MoveDirectionality") for name in homes)
    return next(filter(None, found), MoveDirectionality)


@dataclass(frozen=True)
class BatchUpdate:
    batch_size: int
    removed: list[int]
    added: list[tuple[int, Any, list[int], list[int]]]
    moved: list[tuple[int, int, Any]]


@dataclass
class StagedWriteTensor:
    gpu: Any


@dataclass
class UvaBackedTensor:
    cpu: Any
    np: Any
    gpu: Any


@dataclass(frozen=True)
class LogitsProcRequestState:
    device: Any
    max_num_reqs: int
    vocab_size: int
    all_token_ids: StagedWriteTensor
    prompt_len: UvaBackedTensor
    prefill_len: UvaBackedTensor
    total_len: StagedWriteTensor


@dataclass(frozen=True)
class LogitsContext:
    expanded_idx_mapping: Any
    idx_mapping: Any
    idx_mapping_np: Any
    expanded_local_pos: Any
    input_ids: Any
    pos: Any
    seq_lens_upper_bound_np: Any
