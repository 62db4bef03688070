"""Runs scenarios and builds reports, for a whole check or for one scenario at a time under pytest."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from tokstress._core.errors import HarnessError, OutOfBudget, UsageError
from tokstress._core.report import Report, Result
from tokstress._core.settings import Settings
from tokstress._core.subject import Recipe
from tokstress._processes.lab import Lab
from tokstress._processes.server import Server
from tokstress._run.agenda import Check
from tokstress._run.discovery import Scenario
from tokstress._run.order import Order
from tokstress._run.reports import storage
from tokstress._run.reports.draft import Draft
from tokstress._run.session import Session

_NO_TIME = 1e-3


def run_check(
    server: Server,
    recipe: Recipe,
    scenarios: Sequence[Scenario],
    settings: Settings,
    tick: Callable[[], None] = lambda: None,
    *,
    draft: Draft | None = None,
    baseline: Lab | None = None,
) -> Generator[Report, None, None]:
    """Run the scenarios, and yield the report so far: when the subject is built, and after each scenario."""
    started = time.monotonic()
    end = math.inf if settings.budget is None else started + settings.budget
    if settings.json:
        storage.require_writable(settings.json)
    draft = draft or Draft(recipe, settings, [each.id for each in scenarios])
    if settings.json:  # a stale green report must not outlive a run that fails to start
        draft.report()
    try:
        lab = Lab(
            server,
            recipe,
            timeout=settings.timeout,
            max_memory=settings.max_memory,
            end=end,
            tick=tick,
            baseline=baseline,
        )
        with closing(lab):
            draft.describe(lab)
            session = Session(lab, settings)
            yield draft.report()
            with closing(Order(lab, session, settings, tick).tried(scenarios)) as in_order:
                for tried in in_order:
                    draft.add(session, tried)
                    yield draft.report()
    except (OutOfBudget, HarnessError) as error:
        draft.results += [stopped(each, error) for each in scenarios[len(draft.results) :]]
        yield draft.report()


def stopped(scenario: Scenario, error: OutOfBudget | HarnessError) -> Result:
    """Return the result of a scenario that the budget or an error of ours kept from running."""
    if isinstance(error, HarnessError):
        return Result(scenario=scenario.id, verdict="error", reason=str(error))
    return Result(scenario=scenario.id, verdict="inconclusive", reason=str(error), code="out-of-budget")


def draft(check: Check) -> Draft:
    """Return the draft report of a check that has not begun. The caller must store it."""
    return Draft(check.recipe, check.settings, check.ids, shard=check.shard, store=False)


def shares(server: Server, checks: Sequence[Check], started: float) -> Iterator[tuple[int, Check]]:
    """Yield each check and its index, with its share of the budget that is left when its turn comes."""
    for number, check in enumerate(checks):
        if not check.ids:  # this shard has no share of the subject
            continue
        settings = check.settings
        if settings.budget is not None:
            with suppress(OutOfBudget):  # start the server first, so that no one subject pays for its imports
                server.bare.ready(started + settings.budget - time.monotonic())
            left = started + settings.budget - time.monotonic()
            share = len(check.ids) / sum(len(each.ids) for each in checks[number:])
            settings = replace(settings, budget=max(left * share, _NO_TIME))
        yield number, replace(check, settings=settings)


def kept(checks: Sequence[Check], reports: Sequence[Report]) -> list[Report]:
    """Store the reports at the default path if they have findings to replay.

    This is for runs without --json.
    """
    if not any(result.evidence for report in reports for result in report.results):
        return list(reports)
    path = storage.default_path(*((each.recipe, each.settings.seed, each.ids) for each in checks))
    storage.write(path, storage.dumps(reports))
    return [replace(report, path=path) for report in reports]


class OnDemand:
    """Runs one scenario at a time, as pytest asks for them, and keeps the latest subject open in between."""

    def __init__(self, settings: Settings) -> None:
        self.end = math.inf
        """The monotonic time at which the budget runs out. Set this before the first run."""
        self._settings = settings
        self._server: Server | None = None
        self._subject = ExitStack()
        self._open: tuple[tuple[Recipe, Settings], Lab, Session] | None = None
        self._refused: dict[tuple[Recipe, Settings], UsageError] = {}

    def run(
        self,
        recipe: Recipe,
        scenario: Scenario,
        settings: Settings | None = None,
        share_end: float = math.inf,
    ) -> Report:
        """Run one scenario.

        If `settings` is given, this is part of a larger run, whose report the caller stores.
        """
        is_part, settings = settings is not None, settings or self._settings
        draft = Draft(recipe, settings, [scenario.id], store=not is_part, is_part=is_part)
        try:
            lab, session = self._session(recipe, settings)
            draft.describe(lab)
            draft.add(session, session.try_out(scenario, share_end))
        except UsageError as error:
            self._refused[recipe, settings] = error
            raise
        except (OutOfBudget, HarnessError) as error:
            self.close()
            draft.results.append(stopped(scenario, error))
        except BaseException:  # such as a test timeout, which may have cut a message to the server in half
            self.close()
            raise
        return draft.report()

    def _session(self, recipe: Recipe, settings: Settings) -> tuple[Lab, Session]:
        if (key := (recipe, settings)) in self._refused:
            raise self._refused[key]
        if self._open is None or self._open[0] != key:
            self._subject.close()
            self._open = None
            if time.monotonic() > self.end:
                raise OutOfBudget
            self._server = self._server or Server()
            lab = Lab(
                self._server, recipe, timeout=settings.timeout, max_memory=settings.max_memory, end=self.end
            )
            self._subject.enter_context(closing(lab))
            self._open = key, lab, Session(lab, settings)
        return self._open[1:]

    def close(self) -> None:
        self._subject.close()
        if self._server:
            self._server.close()
        self._server = self._open = None
