"""Puts the partial reports of one run together: those of shards, and those of pytest's workers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tokstress._core.report import WORST_FIRST, Finding, Report, Result, overall
from tokstress._run import session, waivers

_CODE_VERSIONS = ("commit", "tokstress", "transformers", "tokenizers")
"""The entries of the environment that must match between shards, or else they checked different code."""
_MOST_MISSING_NAMED = 8


def runs(reports: Sequence[Report]) -> list[Report]:
    """Return one report for each run and subject. Shards are merged, and whole reports stay as they are."""
    groups: dict[object, list[Report]] = {}
    for number, report in enumerate(reports):
        key = (report.shard.run, report.shard.count) if report.shard else number
        groups.setdefault(key, []).append(report)
    sharded = [group[0] for group in groups.values() if group[0].shard]
    return [_of_shards(group, sharded) if group[0].shard else group[0] for group in groups.values()]


def _of_shards(shards: list[Report], first_of_each_run: list[Report]) -> Report:
    """Merge the shards of one run. Missing, repeated or mismatched shards make the result incomplete."""
    first = shards[0]
    assert first.shard is not None
    count = first.shard.count
    seen = Counter(each.shard.index for each in shards if each.shard)
    problems = [f"shard {n}/{count} was given {times} times" for n, times in seen.items() if times > 1]
    problems += [f"shard {e.shard.index}/{count} stopped early" for e in shards if e.shard and not e.complete]
    if len(seen) < count:
        missing = [
            f"{n}/{count}" for n in range(1, min(count, len(seen) + _MOST_MISSING_NAMED) + 1) if n not in seen
        ]
        more = ", ..." if len(seen) + len(missing) < count else ""
        problems.append(f"missing shard: {', '.join(missing)}{more}")
        if any(each is not first and str(each.subject) == str(first.subject) for each in first_of_each_run):
            problems.append("other shards were given, but from a run with another seed or other options")
    ran = {result.scenario for each in shards for result in each.results}
    if not problems and (lost := [name for name in first.shard.scenarios if name not in ran]):
        problems.append(f"no shard ran {', '.join(lost)}")
    for name in _CODE_VERSIONS:
        values = sorted({str(each.environment[name]) for each in shards if each.environment.get(name)})
        if values[1:]:
            problems.append(f"the shards are not of one run: their {name} is {' and '.join(values)}")
    in_order = sorted(shards, key=lambda each: each.shard.index if each.shard else 0)
    whole = joined(in_order, first.shard.scenarios, problems)
    return waivers.with_unused(replace(whole, shard=None, seconds=max(each.seconds for each in shards)))


def joined(parts: Sequence[Report], scenarios: Sequence[str], problems: Sequence[str] = ()) -> Report:
    """Join partial reports on one subject.

    The result is complete if there is no problem and each scenario ran.
    """
    by_scenario: dict[str, Result] = {}
    everything = (result for part in parts for result in part.results)
    for result in sorted(everything, key=lambda each: WORST_FIRST.index(each.verdict)):
        by_scenario.setdefault(result.scenario, result)
    results = [by_scenario[name] for name in dict.fromkeys([*scenarios, *by_scenario]) if name in by_scenario]
    complete = not problems and set(scenarios) <= set(by_scenario)
    ran = [part for part in parts if part.results] or parts
    starts = [part.environment["started"] for part in parts if part.environment.get("started")]
    unchecked = [name for name in ran[0].unchecked if all(name in part.unchecked for part in ran)]
    only_tried = [name for name in unchecked if any(name in part.only_tried for part in ran)]
    return replace(
        parts[0],
        verdict=overall((result.verdict for result in results), complete=complete),
        complete=complete,
        subject=max((part.subject for part in parts), key=lambda each: len(each.pickled)),
        environment={**ran[0].environment, **({"started": min(starts, key=str)} if starts else {})},
        notes=tuple(dict.fromkeys([*(note for part in parts for note in part.notes), *problems])),
        results=_with_merged_causes(results),
        measurements=tuple(each for part in parts for each in part.measurements),
        unexercised=tuple(name for name in unchecked if name not in only_tried),
        only_tried=tuple(only_tried),
        path=parts[0].path if len({part.path for part in parts}) == 1 else None,
    )


def _with_merged_causes(results: Sequence[Result]) -> tuple[Result, ...]:
    """Merge the related causes that separate parts found.

    Ids stay as they are, since they have been printed.
    """
    known: list[Finding] = []
    told = []
    for result in results:
        for finding in result.findings:
            known.append(replace(finding, causes=session.with_known_causes(finding, known).causes))
        told.append(replace(result, findings=tuple(known[len(known) - len(result.findings) :])))
    return tuple(told)
