"""Runs an `OnDevice`, and judges the tokens, or the work on the device."""

from tokstress._check import findings
from tokstress._check.references import References
from tokstress._check.tally import Tally
from tokstress._data.audits import OnDevice
from tokstress._data.calls import Call
from tokstress._data.errors import Skip
from tokstress._data.report import Finding
from tokstress._data.requests import Placed, request_of
from tokstress._data.wording import brief, first_difference, first_sentence
from tokstress._engine import devices, placement
from tokstress._runner.child import BrokeDown

_OFFLOAD = "processor = tokstress.offload.CpuOffload(processor)   # CpuOffload.per_row for one-row processors"


def run(references: References, tally: Tally, plan: OnDevice) -> None:
    if not references.offers(tally, plan.request, *filter(None, [plan.larger])):
        return
    asked = references.lab.recipe.device
    device = devices.STAND_IN if asked == "cpu" else asked
    named = "the lazy stand-in for an accelerator" if asked == "cpu" else asked

    def placed(call: Call, way: placement.Way, where: str = device) -> Placed | None:
        """None if the stand-in cannot run it, which says little of a real device."""
        request = request_of(call)
        try:
            seen: Placed | str = references.lab.run(placement.place, request, where, way)
        except BrokeDown as error:
            if where != devices.STAND_IN:
                raise
            tally.skipped[f"on {named}, it {error}"] = None
            return None
        if isinstance(seen, str):
            raise Skip(seen)
        if seen.error and not seen.counts:
            tally.skipped[f"with scores on {where} ({way}), it raises {first_sentence(seen.error.text)}"] = (
                None
            )
            return None
        tally.calls += (calls := sum(map(len, seen.tokens)))
        tally.returned += calls
        tally.other_work["loop"] += 1
        for name, value in seen.counts.items() if plan.larger else ():
            about = {"device": where, "way": way, "rows": len(request.prompts), "stand_in": asked == "cpu"}
            tally.measurements.append({"name": f"{name} per step", "value": round(value, 3), **about})
        return seen

    found: list[Finding | None] = []
    if plan.larger is None:
        on_cpu = placed(plan.request, "direct", "cpu")
        ways: tuple[placement.Way, ...] = ("direct", "offloaded")
        runs = {way: placed(plan.request, way) for way in ways}
        # One that keeps tensors on the device cannot run on the CPU; the two ways must still agree.
        expected = on_cpu or runs["direct"]
        found += [
            _other_tokens(expected, seen, way, named, plan) for way, seen in runs.items() if expected and seen
        ]
    else:
        for call in (plan.request, plan.larger):
            placed(call, "unguided")
            placed(call, "offloaded")
        small, large = (placed(call, "direct") for call in (plan.request, plan.larger))
        found.append(_row_by_row(small, large, named, plan) if small and large else None)
    for finding in filter(None, found):
        # Those who serve from the CPU never meet it.
        tally.add(finding) if tally.asked_for or asked != "cpu" else tally.advise(finding)


def _other_tokens(expected: Placed, seen: Placed, way: str, device: str, plan: OnDevice) -> Finding | None:
    for row, (want, got) in enumerate(zip(expected.tokens, seen.tokens, strict=True)):
        if want == got:
            continue
        how = f"On {device}" if way == "direct" else f"Through CpuOffload from {device}"
        at = first_difference(want, got)
        why = f", and then raised {first_sentence(seen.error.text)}" if seen.error and at == len(got) else ""
        return findings.make(
            "wrong-result",
            ["other tokens on the device" if way == "direct" else "other tokens when offloaded"],
            [],
            summary=f"{how}, row {row} chose {brief(list(got))}{why}; "
            f"on the CPU it chooses {brief(list(want))}",
            where=(str(seen.place),) if seen.place else (),
            cure="return the tensor that was written to: .cpu() and .numpy() copy scores from a device"
            + f";\nor: {_OFFLOAD}" * (way == "direct"),
            plan=plan,
        )
    return None


def _row_by_row(small: Placed, large: Placed, device: str, plan: OnDevice) -> Finding | None:
    # An eager device runs no graphs, and there each read is the wait.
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
    where = (str(large.place),) if large.place else ()
    fields = {"summary": summary, "where": where, "cure": _OFFLOAD, "plan": plan}
    return findings.make("slowdown", ["work on the device for each row"], [], **fields)
