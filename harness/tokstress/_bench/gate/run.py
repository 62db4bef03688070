"""A whole gate: the candidate's faults first, and then its speed and memory."""

import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache

from tokstress._bench.bench import BenchRun
from tokstress._bench.gate import faults, regressions, stored
from tokstress._bench.gate.allowances import Allowances
from tokstress._bench.gate.baselines import Live
from tokstress._bench.gate.judge import Limits
from tokstress._bench.gate.live import LoadedBaseline
from tokstress._bench.rounds import Halted
from tokstress._bench.timing import Timed
from tokstress._core.errors import Inconclusive, OutOfBudget, UsageError
from tokstress._core.report import SIZE, SPEED, TIMED, Report, Result
from tokstress._core.settings import Waiver
from tokstress._core.subject import Recipe
from tokstress._processes.lab import Lab
from tokstress._processes.server import Server
from tokstress._run import discovery, waivers
from tokstress._run.discovery import Scenario
from tokstress._run.loop import run_check, stopped
from tokstress._run.reports.draft import Draft

_CHECKING_SHARE = 0.75
"""The most of a budget that the candidate's scenarios get. The baseline's, and the timing, get the rest."""
_SAME_IDS = "parity.texts"
"""Against another environment this scenario always runs, so that no upgrade changes the ids unseen."""
_Baseline = LoadedBaseline | Report | None


def gate(
    server: Server,
    recipe: Recipe,
    baseline: Live | Report | None,
    scenarios: Sequence[Scenario],
    limits: Limits,
    bench_run: BenchRun,
) -> Generator[Report, None, None]:
    """Run the gate. Yields the report so far after each step, and only the last one is complete."""
    settings, is_reference = bench_run.settings, isinstance(baseline, Live) and baseline.is_reference
    if is_reference and _SAME_IDS not in (each.id for each in scenarios):
        scenarios = [*scenarios, *discovery.select([_SAME_IDS])]
    limits = replace(limits, allowances=regressions.allowances(recipe, settings.waivers))
    # Which waivers were of use is known only at the end, since one may be for a regression.
    draft = Draft(recipe, replace(settings, waivers=()), [each.id for each in scenarios], store=False)
    with ExitStack() as stack:
        try:
            theirs = _load_baseline(baseline, bench_run, stack) if isinstance(baseline, Live) else baseline
        except OutOfBudget as error:
            draft.results += [stopped(each, error) for each in scenarios]
            yield bench_run.joined(draft.report(), Timed(), complete=True)
            return
        left = settings.budget and max(_CHECKING_SHARE * (bench_run.end - time.monotonic()), 1e-3)
        checking = replace(settings, budget=left, soak=False, json=None)
        reference = theirs.lab if is_reference and isinstance(theirs, LoadedBaseline) else None
        for report in stack.enter_context(
            closing(
                run_check(
                    server, recipe, scenarios, checking, bench_run.tick, draft=draft, baseline=reference
                )
            )
        ):
            report = _with_baseline_named(report, baseline, theirs)
            yield bench_run.joined(report, Timed(), complete=False)
        candidate = cache(lambda: stack.enter_context(closing(bench_run.lab(server, recipe))))
        report = _without_known_faults(report, theirs, scenarios, candidate)
        # If no scenario passed, good speed alone must not make the run a pass.
        earned = any(result.verdict == "pass" for result in report.results)
        for timed in _timing(report, theirs, candidate, limits, bench_run):
            results = [
                regressions.with_waived_breakdown(each, settings.waivers, limits) for each in timed.results
            ]
            timed = replace(timed, results=results, notes=[*timed.notes, *regressions.caveats(results)])
            whole = bench_run.joined(report, timed, complete=bool(timed.results))
            whole = _with_unused_waivers(whole, settings.waivers, limits.allowances)
            if whole.passed and not earned:
                whole = replace(
                    whole, verdict="inconclusive", notes=(*whole.notes, "every scenario was skipped")
                )
            yield whole


def _load_baseline(baseline: Live, bench_run: BenchRun, stack: ExitStack) -> LoadedBaseline:
    bench_run.show(f"loading the baseline, {baseline.name}")
    try:
        lab = stack.enter_context(closing(bench_run.lab(baseline.server, baseline.recipe)))
        survey = bench_run.survey(lab, is_baseline=True)
        return LoadedBaseline(lab, survey, baseline.verify(survey.modules), bench_run)
    except UsageError as error:
        raise UsageError(f"cannot use the baseline, {baseline.name}: {error}") from None


def _with_baseline_named(report: Report, baseline: Live | Report | None, theirs: _Baseline) -> Report:
    """The report, with the baseline's name and notes."""
    if baseline is None or theirs is None:
        note = "there is no baseline, so any fault fails, and speed is only recorded"
        return replace(report, notes=(*report.notes, note))
    name = (
        baseline.name
        if isinstance(baseline, Live)
        else f"{baseline.subject} in {os.path.basename(str(baseline.path))}"
    )
    environment, notes = (
        (theirs.environment, ())
        if isinstance(theirs, Report)
        else (theirs.lab.built.environment, theirs.notes)
    )
    for library in ("transformers", "tokenizers", "torch"):
        if (version := environment.get(library)) and version != report.environment.get(library):
            name += f", {library} {version}"
    environment = {**report.environment, "baseline": name}
    return replace(report, environment=environment, notes=(*report.notes, *notes))


def _without_known_faults(
    report: Report, theirs: _Baseline, scenarios: Sequence[Scenario], candidate: Callable[[], Lab]
) -> Report:
    """The report, with the faults that the baseline has too set aside."""
    results = list(report.results)
    if theirs is None:
        return report
    if isinstance(theirs, Report):
        before = {each.scenario: each for each in theirs.results if each.scenario not in TIMED}
        results = faults.reconciled(results, before)
    else:
        before = theirs.results
        try:
            results = (
                theirs.reconciled(results, scenarios, candidate()) if faults.in_doubt(results) else results
            )
        except OutOfBudget:
            results = faults.reconciled(results, before)
        results = [faults.unconfirmed(each, before) for each in results]
    unknown = [
        each.scenario
        for each in results
        if each.findings and not faults.has_verdict(before.get(each.scenario))
    ]
    notes = list(report.notes)
    if unknown:
        notes.append(
            f"the baseline has no verdict for {', '.join(unknown)}, so what fails there counts as new"
        )
    return replace(report, results=tuple(results), notes=tuple(notes))


def _with_unused_waivers(report: Report, allowed: Sequence[Waiver], allowances: Allowances) -> Report:
    """Note the waivers that were not needed. For speed or memory, we know that only if it passed."""
    passed = {result.scenario for result in report.results if result.verdict == "pass"}
    unsettled = (*(() if SPEED in passed else allowances.speed), *(() if SIZE in passed else allowances.size))
    noted = waivers.with_unused(replace(report, waivers=tuple(e for e in allowed if e not in unsettled)))
    return replace(noted, waivers=tuple(allowed))


def _timing(
    report: Report, theirs: _Baseline, candidate: Callable[[], Lab], limits: Limits, bench_run: BenchRun
) -> Iterator[Timed]:
    """Time the candidate against its baseline. Only the last item has results."""
    if any(result.verdict == "fail" for result in report.results):
        yield Timed([Result(scenario=SPEED, verdict="skipped", reason="not timed, because of the fault")])
        return
    if isinstance(theirs, LoadedBaseline) and report.subject.device == "hpu":
        reason = "a Gaudi card serves one process at a time, so only a stored baseline can be timed against"
        yield Timed([regressions.undecided(SPEED, reason, limits)])
        return
    try:
        ours = bench_run.survey(candidate())
        if isinstance(theirs, LoadedBaseline):
            yield from bench_run.timer([ours, theirs.survey]).against(None, limits)
        elif theirs is not None:
            timer = bench_run.timer([ours], {figure.work for figure in stored.figures_in(theirs)})
            inputs = timer.rounds.sides[0].workloads.environment()
            figures = stored.read(theirs, {**report.environment, **bench_run.environment(), **inputs})
            yield from timer.against(figures, limits)
        else:
            yield from bench_run.timer([ours]).record(otherwise="skipped")
    except Halted as halted:
        broke = theirs.survey.broke if isinstance(theirs, LoadedBaseline) else None
        if broke is None or (halted.side == 0 and broke[1].kind != halted.breakdown.kind):
            yield Timed([regressions.broken(SPEED, halted)])
        else:
            yield Timed([regressions.undecided(SPEED, f"the baseline {Halted(1, *broke)}", limits)])
    except OutOfBudget as error:
        yield Timed([regressions.undecided(SPEED, str(error), limits)])
    except Inconclusive as error:
        # If the baseline baseline_was_timed be timed and the candidate cannot, that is not noise: it exits 3.
        baseline_was_timed = (
            not theirs.survey.obstacle
            if isinstance(theirs, LoadedBaseline)
            else theirs is not None and stored.figures_in(theirs)
        )
        yield Timed(
            [
                regressions.undecided(
                    SPEED, str(error), replace(limits, strict=True) if baseline_was_timed else limits
                )
            ]
        )
