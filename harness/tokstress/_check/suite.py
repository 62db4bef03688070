"""Runs the checks of an agenda in turn, within one budget."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tokstress._check import storage
from tokstress._check.agenda import Check
from tokstress._check.run import Draft
from tokstress._data.errors import OutOfBudget
from tokstress._data.report import Report
from tokstress._runner.server import Server

_NO_TIME = 1e-3


def draft(check: Check) -> Draft:
    """The report on a check that has not begun. Storing it is the caller's business."""
    return Draft(check.recipe, check.settings, check.ids, shard=check.shard, store=False)


def shares(server: Server, checks: Sequence[Check], started: float) -> Iterator[tuple[int, Check]]:
    """Each check by its number, with its share of what is left of the budget when its turn comes."""
    for number, check in enumerate(checks):
        if not check.ids:  # this shard has no share of the subject
            continue
        settings = check.settings
        if settings.budget is not None:
            with suppress(OutOfBudget):  # the server's imports are no one subject's cost
                server.bare.ready(started + settings.budget - time.monotonic())
            left = started + settings.budget - time.monotonic()
            share = len(check.ids) / sum(len(each.ids) for each in checks[number:])
            settings = replace(settings, budget=max(left * share, _NO_TIME))
        yield number, replace(check, settings=settings)


def kept(checks: Sequence[Check], reports: Sequence[Report]) -> list[Report]:
    """For a run that was asked for no JSON: store it all the same if there is anything to replay."""
    if not any(result.evidence for report in reports for result in report.results):
        return list(reports)
    path = storage.default_path(*((each.recipe, each.settings.seed, each.ids) for each in checks))
    storage.write(path, storage.dumps(reports))
    return [replace(report, path=path) for report in reports]
