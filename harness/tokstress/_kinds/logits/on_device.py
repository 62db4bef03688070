"""`OnDevice`: on a device, a processor must choose the CPU's tokens and must not work row by row."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tokstress._core.calls import Call, Outcome, Place
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.errors import Skip, UsageError
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.wording import Names, brief, first_difference, first_sentence
from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.decoding import Way, by_way
from tokstress._kinds.logits.loops import Request, request_of
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._processes.child import BrokeDown
from tokstress._subjects import devices
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing.hooks import line_of

_OFFLOAD = "processor = tokstress.offload.CpuOffload(processor)   # CpuOffload.per_row for one-row processors"
_RETURN_IT = "return the tensor that was written to: .cpu() and .numpy() copy scores from a device"
_ON_THE_DEVICE = CauseType("tokens-on-device", "other tokens on the device")
_WHEN_OFFLOADED = CauseType("tokens-when-offloaded", "other tokens when offloaded")
_WORK_PER_ROW = CauseType("work-per-row", "work on the device for each row")
WARM_UP = 2
_READS = {"tolist", "item", "numpy", "__bool__", "__int__", "__float__", "__index__", "__array__"}


@dataclass(frozen=True)
class OnDevice(Plan):
    """Compares the tokens chosen on the CPU, on a device, and on the device through `CpuOffload`.

    If `larger` is given, the plan instead checks that the work on the device does not grow with the batch.
    """

    request: Call
    larger: Call | None = None
    type: Literal["on-device"] = "on-device"

    def run(self, attempt: Attempt) -> None:
        if not attempt.offers(self.request, *filter(None, [self.larger])):
            return
        asked = attempt.lab.recipe.device
        device = devices.STAND_IN if asked == "cpu" else asked
        named = "the lazy stand-in for an accelerator" if asked == "cpu" else asked

        def placed(call: Call, way: decoding.Way, where: str = device) -> Placed | None:
            """Decode on a device. Return None, and note a skip, if the processor cannot run there."""
            request = request_of(call)
            try:
                seen = attempt.lab.run(place, request, where, way)
            except BrokeDown as error:
                if where != devices.STAND_IN:
                    raise
                attempt.skip(f"on {named}, it {error}")
                return None
            if isinstance(seen, str):
                raise Skip(seen)
            if seen.error and not seen.counts:
                attempt.skip(f"with scores on {where} ({way}), it raises {first_sentence(seen.error.text)}")
                return None
            attempt.calls += (calls := sum(map(len, seen.tokens)))
            attempt.returned += calls
            attempt.other_work["loop"] += 1
            if self.larger:
                rows = len(request.prompts)
                about = {"device": where, "way": way, "rows": rows, "stand_in": asked == "cpu"}
                attempt.measurements.extend(
                    {"name": f"{name} per step", "value": round(value, 3), **about}
                    for name, value in seen.counts.items()
                )
            return seen

        found: list[Finding | None] = []
        if self.larger is None:
            on_cpu = placed(self.request, "direct", "cpu")
            ways: tuple[decoding.Way, ...] = ("direct", "offloaded")
            runs = {way: placed(self.request, way) for way in ways}
            # A processor that keeps tensors on the device cannot run on the CPU. The two ways must still
            # agree.
            expected = on_cpu or runs["direct"]
            found += [
                _other_tokens(expected, seen, way, named, self)
                for way, seen in runs.items()
                if expected and seen
            ]
        else:
            for call in (self.request, self.larger):
                placed(call, "unguided")
                placed(call, "offloaded")
            small, large = (placed(call, "direct") for call in (self.request, self.larger))
            found.append(_row_by_row(small, large, named, self) if small and large else None)
        for finding in filter(None, found):
            if attempt.asked_for or asked != "cpu":
                attempt.add(finding)
            else:  # users who serve from the CPU never meet this fault
                attempt.advise(finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        return names.some((self.request, *filter(None, [self.larger])))


@dataclass(frozen=True)
class Placed:
    """The record of one decoding loop whose scores were on a device."""

    tokens: tuple[tuple[int, ...], ...]
    counts: Mapping[str, float]
    """The average of each counter, such as reads or graph runs, per step after warm-up."""
    error: Outcome | None = None
    place: Place | None = None
    """The subject's line that used the device most often."""


def _other_tokens(expected: Placed, seen: Placed, way: str, device: str, plan: OnDevice) -> Finding | None:
    for row, (want, got) in enumerate(zip(expected.tokens, seen.tokens, strict=True)):
        if want == got:
            continue
        how = f"On {device}" if way == "direct" else f"Through CpuOffload from {device}"
        at = first_difference(want, got)
        why = f", and then raised {first_sentence(seen.error.text)}" if seen.error and at == len(got) else ""
        return findings.make(
            "wrong-result",
            [_ON_THE_DEVICE() if way == "direct" else _WHEN_OFFLOADED()],
            summary=f"{how}, row {row} chose {brief(list(got))}{why}; "
            f"on the CPU it chooses {brief(list(want))}",
            where=findings.lines(seen.place),
            remedy=Cure(_RETURN_IT, afterword=f"or: {_OFFLOAD}" if way == "direct" else ""),
            plan=plan,
        )
    return None


def _row_by_row(small: Placed, large: Placed, device: str, plan: OnDevice) -> Finding | None:
    # An eager device runs no graphs. There, each read of a tensor makes the host wait.
    name = "graph runs" if "graph runs" in small.counts else "reads"
    rows, more_rows = len(small.tokens), len(large.tokens)
    if name not in large.counts or large.counts[name] - small.counts[name] < (more_rows - rows) / 2:
        return None
    summary = (
        f"On {device}, a step takes {small.counts[name]:.3g} {name} with {rows} rows, and "
        f"{large.counts[name]:.3g} with {more_rows}: the device waits for each row in turn"
    )
    if compilations := large.counts.get("compilations"):
        summary += f".\nAfter warm-up it still compiles {compilations:.2g} graphs a step"
    where = findings.lines(large.place)
    fields: dict[str, Any] = {"summary": summary, "where": where, "remedy": Cure(_OFFLOAD), "plan": plan}
    return findings.make("slowdown", [_WORK_PER_ROW()], **fields)


def _counting(crossings: Counter[str], users: Counter[Place]) -> Any:
    """Return a torch function mode that counts device transfers, and the lines that use the device."""
    torch = devices.load_torch()

    def sides(values: Sequence[Any]) -> set[bool]:
        return {each.device.type == "cpu" for each in values if isinstance(each, torch.Tensor)}

    def on_torch_call(_: Any, function: Any, __: Any, args: Any = (), options: Any = None) -> Any:
        result = function(*args, **(options or {}))
        name, before, after = getattr(function, "__name__", ""), sides(args), sides([result])
        if (line := line_of(sys._getframe(1))) is None:  # our own loop made this call
            return result
        if False in before and (name in _READS or after == {True}):
            crossings["reads"] += 1
        elif after == {False} and (True in before or name in ("tensor", "as_tensor")):
            crossings["writes"] += 1
        if False in before | after and name != "__get__":
            users[Place(*line)] += 1
        return result

    return type("Counting", (torch.overrides.TorchFunctionMode,), {"__torch_function__": on_torch_call})()


def place(build: Build, request: Request, device_name: str, way: Way) -> Placed | str:
    """Decode a request on a device, and return the record.

    If the device cannot be opened, return the reason.
    """
    try:
        device = devices.open_device(device_name)
    except UsageError as error:
        return str(error)
    subject, request = build(), replace(request, device=device_name)
    crossings: Counter[str] = Counter()
    users: Counter[Place] = Counter()
    totals: list[dict[str, int]] = []
    tokens: tuple[tuple[int, ...], ...] = ()
    failure = None

    def counted(rows: Sequence[decoding.Row], scores: Any) -> Any:
        scores = scores * 1  # leave a computation pending, as a real model's scores would
        with _counting(crossings, users):
            return apply(rows, scores)

    try:
        apply = by_way(subject, request, way)
        for rows in decoding.loop(request, counted):
            tokens = tuple(row.generated for row in rows)
            totals.append({"transfers": crossings.total(), "reads": crossings["reads"], **device.counters()})
    except Exception as error:
        failure = outcome_of(Raised(error))
    counted_steps = totals[WARM_UP - 1 :]
    counts: dict[str, float] = {}
    if len(counted_steps) > 1:
        first, last = counted_steps[0], counted_steps[-1]
        counts = {name: (last[name] - first[name]) / (len(counted_steps) - 1) for name in first}
    return Placed(tokens, counts, failure, next((each for each, _ in users.most_common(1)), None))
