"""`CpuOffload` runs any logits processors on the CPU, and copies the scores only once in each direction."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from tokstress._signatures import signature_of
from tokstress.offload._crossing import run_pending, to_host
from tokstress.offload._ids import ID, check_scores, packed, rows_of, unpacked
from tokstress.offload._request import Request

Processor = Callable[..., Any]
_ADVICE = "Call CpuOffload.per_row again for each request, or give it prompt_lengths."


class CpuOffload:
    """A logits processor that runs other `(input_ids, scores)` processors in order, on the CPU.

    Those processors get contiguous float32 scores (float64 stays float64), which they may change in place.
    The result has the dtype and device of the argument, and the argument is not changed. A `CpuOffload` is as
    safe to share or to pickle as its processors are.
    """

    def __init__(self, processors: Processor | Iterable[Processor] | None) -> None:
        self._processors = listed(processors)

    @staticmethod
    def per_row(
        lists: Iterable[Iterable[Processor] | None], *, prompt_lengths: Iterable[int] | None = None
    ) -> "CpuOffload":
        """Return a `CpuOffload` that runs a separate list of processors on each row of the batch.

        Each processor takes `(token_ids, logits)` or `(prompt_ids, token_ids, logits)`. A row's first
        `prompt_lengths[row]` ids are its prompt, and the rest are `token_ids`. Without that option, the rows
        of the first call are the prompts, and the result can serve only one request.
        """
        return _PerRow(lists, prompt_lengths)

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        check_scores(scores)
        if not self._processors:
            return scores
        run_pending(scores.device)
        ids = input_ids.cpu().contiguous() if isinstance(input_ids, torch.Tensor) else input_ids
        result = host = to_host(scores)
        for processor in self._processors:
            result = run(processor, (ids,), result, host)
        if scores.is_cpu:
            return _within_range(result, scores.dtype).to(scores.dtype)
        return stored(result, host).to(scores.device)


class _PerRow(CpuOffload):
    """The `CpuOffload` that `per_row` returns. `_busy` lists the rows that have any processor."""

    def __init__(
        self, lists: Iterable[Iterable[Processor] | None], prompt_lengths: Iterable[int] | None
    ) -> None:
        self._lists = [[(each, takes_prompt(each)) for each in listed(row)] for row in lists]
        self._busy = [index for index, row in enumerate(self._lists) if row]
        self._request = Request()
        self._lengths = None if prompt_lengths is None else list(map(operator.index, prompt_lengths))
        if self._lengths is not None and len(self._lengths) != len(self._lists):
            raise ValueError(f"there are {len(self._lists)} lists and {len(self._lengths)} prompt_lengths")

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        check_scores(scores)
        if scores.dim() != 2 or len(scores) != len(self._lists):
            raise ValueError(
                f"there are {len(self._lists)} lists of processors for scores of {list(scores.shape)}. "
                "Give a list for each row, which means for each beam and each returned sequence"
            )
        if not self._busy:
            return scores
        run_pending(scores.device)
        parts = self._split(rows_of(input_ids, scores), scores.shape[-1])
        host = to_host(scores)
        for index, (prompt, generated) in zip(self._busy, parts, strict=True):
            result = row = host[index]
            for processor, wants_prompt in self._lists[index]:
                ids = (unpacked(prompt), unpacked(generated)) if wants_prompt else (unpacked(generated),)
                result = run(processor, ids, result, row)
            stored(result, row)
        return host.to(scores.device)

    def _split(self, rows: list[Any], width: int) -> list[tuple[bytes, bytes]]:
        """Return the prompt and the generated ids of each row that has a processor."""
        if self._lengths is None:
            # A row with no processor is passed as empty and not left out, so that an error gives the right
            # row number.
            wanted = [packed(row) if busy else b"" for row, busy in zip(rows, self._lists, strict=True)]
            split = self._request.split(wanted, advice=_ADVICE, width=width)
            return [(split[index].prompt, split[index].generated) for index in self._busy]
        parts = []
        for index in self._busy:
            row, length = packed(rows[index]), self._lengths[index]
            if not 0 <= length * ID <= len(row):
                raise ValueError(f"row {index} has {len(row) // ID} ids, and its prompt length is {length}")
            parts.append((row[: length * ID], row[length * ID :]))
        return parts


def listed(processors: Any) -> list[Processor]:
    """Return None, one processor or an iterable of processors as a list, and check that each is callable."""
    if processors is None:
        return []
    # A LogitsProcessorList is both iterable and callable, and counts as a list.
    found = list(processors) if isinstance(processors, Iterable) else [processors]
    for each in found:
        if not callable(each) or isinstance(each, type):
            raise TypeError(f"expected a logits processor, got {each!r:.80}")
    return found


def takes_prompt(processor: Processor) -> bool:
    """Return whether a per-row processor needs the prompt's ids as a third argument."""
    try:
        signature = signature_of(processor.forward if isinstance(processor, torch.nn.Module) else processor)
    except ValueError:  # written in C, with no signature
        return False
    for count in (2, 3):
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        return count == 3
    raise TypeError(
        f"{_name(processor)}{signature} takes neither (token_ids, logits) nor (prompt_ids, token_ids, logits)"
    )


def _name(processor: Processor) -> str:
    return getattr(processor, "__qualname__", type(processor).__qualname__)


def run(processor: Processor, ids: tuple[Any, ...], scores: Any, like: Any) -> Any:
    """Call one processor on contiguous float32 scores, or float64 if `like` is that, and check its result.

    The scores are converted whatever the previous processor returned, because many CPU kernels are slow on
    16-bit floats or refuse them.
    """
    scores = scores.double() if like.dtype == torch.float64 else scores.float()
    return _checked(processor, processor(*ids, scores.contiguous()), like)


def _checked(processor: Processor, result: Any, like: Any) -> Any:
    if not isinstance(result, torch.Tensor):
        raise TypeError(f"{_name(processor)} must return the scores, and returned {result!r:.80}")
    if result.shape != like.shape:
        raise ValueError(
            f"{_name(processor)} was given shape {list(like.shape)} and returned {list(result.shape)}"
        )
    return result


def stored(result: Any, target: Any) -> Any:
    """Copy a processor's result into `target`, in the target's dtype, and return `target`."""
    return target if result is target else target.copy_(_within_range(result, target.dtype))


def _within_range(scores: Any, dtype: Any) -> Any:
    """Clamp each row whose best score would overflow in `dtype`, which would make softmax give NaN."""
    if scores.dtype == dtype or not scores.is_floating_point() or not scores.numel():
        return scores
    largest = torch.finfo(dtype).max
    if largest >= torch.finfo(scores.dtype).max:
        return scores
    fits = scores.amax(-1, keepdim=True).abs() <= largest
    if fits.all():
        return scores
    return torch.where(fits | scores.isinf(), scores, scores.clamp(-largest, largest))
