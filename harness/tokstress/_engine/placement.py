"""Decodes with the scores on a device, directly or through `CpuOffload`, and counts what the device does."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from tokstress._data.calls import Place
from tokstress._data.errors import UsageError
from tokstress._data.requests import Placed, Request
from tokstress._engine import decoding, devices
from tokstress._engine.explorer import Build, Emit
from tokstress._engine.outcomes import Raised, outcome_of
from tokstress._engine.tracing import line_of

Way = Literal["unguided", "direct", "offloaded"]
WARM_UP = 2
_READS = {"tolist", "item", "numpy", "__bool__", "__int__", "__float__", "__index__", "__array__"}


def applying(subject: Any, request: Request, way: Way) -> decoding.Apply:
    if way == "unguided":
        return lambda _, scores: scores
    processors = decoding.processors_for(subject, request)
    if way == "direct":
        return decoding.applying(processors, request.convention)
    from tokstress.offload import CpuOffload

    if request.convention == "batch":
        return decoding.applying([CpuOffload(each) for each in processors], "batch")
    lists = [each if isinstance(each, list | tuple) else [each] for each in processors]
    offload = CpuOffload.per_row(lists, prompt_lengths=map(len, request.prompts))
    return lambda rows, scores: offload([[*prompt, *generated] for prompt, generated in rows], scores)


def _counting(crossings: Counter[str], users: Counter[Place]) -> Any:
    torch = devices.load_torch()

    def sides(values: Sequence[Any]) -> set[bool]:
        return {each.device.type == "cpu" for each in values if isinstance(each, torch.Tensor)}

    def heard(_: Any, function: Any, __: Any, args: Any = (), options: Any = None) -> Any:
        result = function(*args, **(options or {}))
        name, before, after = getattr(function, "__name__", ""), sides(args), sides([result])
        if (line := line_of(sys._getframe(1))) is None:  # the loop's own doing
            return result
        if False in before and (name in _READS or after == {True}):
            crossings["reads"] += 1
        elif after == {False} and (True in before or name in ("tensor", "as_tensor")):
            crossings["writes"] += 1
        if False in before | after and name != "__get__":
            users[Place(*line)] += 1
        return result

    return type("Counting", (torch.overrides.TorchFunctionMode,), {"__torch_function__": heard})()


def place(build: Build, emit: Emit, request: Request, device_name: str, way: Way) -> None:
    """Emit the `Placed` loop; or, where there is no stand-in device, the reason."""
    try:
        device = devices.open_device(device_name)
    except UsageError as error:
        return emit(str(error))
    subject, request = build(), replace(request, device=device_name)
    crossings: Counter[str] = Counter()
    users: Counter[Place] = Counter()
    totals: list[dict[str, int]] = []
    tokens: tuple[tuple[int, ...], ...] = ()
    failure = None

    def counted(rows: Sequence[decoding.Row], scores: Any) -> Any:
        scores = scores * 1  # as a model's are, they are still to be computed
        with _counting(crossings, users):
            return apply(rows, scores)

    try:
        apply = applying(subject, request, way)
        for rows in decoding.loop(request, counted):
            tokens = tuple(row.generated for row in rows)
            totals.append({"transfers": crossings.total(), "reads": crossings["reads"], **device.counters()})
    except Exception as error:
        failure = outcome_of(Raised(error))
    counted_steps = totals[WARM_UP - 1 :]
    counts = {
        name: (counted_steps[-1][name] - counted_steps[0][name]) / (len(counted_steps) - 1)
        for name in (counted_steps[0] if counted_steps[1:] else ())
    }
    return emit(Placed(tokens, counts, failure, next((each for each, _ in users.most_common(1)), None)))
