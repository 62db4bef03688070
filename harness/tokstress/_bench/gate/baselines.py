"""The four kinds of baseline: another target, an old revision, another environment, and a stored report."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tokstress._bench.gate.checkout import check_out
from tokstress._bench.gate.revision import Revision, importable
from tokstress._bench.gate.stored import figures_in
from tokstress._core.errors import UsageError
from tokstress._core.report import Report
from tokstress._core.subject import Recipe
from tokstress._processes import environments
from tokstress._processes.environments import Home
from tokstress._processes.server import Server
from tokstress._run.reports import storage
from tokstress._run.targets import recipe_for
from tokstress._subjects.building import locate


@dataclass(frozen=True)
class Live:
    """A baseline that can be run."""

    name: str
    recipe: Recipe
    server: Server
    verify: Callable[[Mapping[str, str]], list[str]] = lambda _: []
    """Takes the files of the modules that it loaded. Raises if they are the wrong ones, or returns notes."""
    is_reference: bool = False
    """It is the candidate in another environment, so the two must give the same ids."""


def is_report(baseline: str) -> bool:
    """Whether this names a report. Any file but a tokenizer.json or a script does, even a damaged one."""
    path = os.path.expanduser(baseline)
    if not os.path.isfile(path) or path.endswith(".py"):
        return False
    with suppress(OSError, ValueError, RecursionError):
        data = json.loads(Path(path).read_bytes())
        return not (isinstance(data, dict) and "model" in data and "format" not in data)
    return True


def stored(path: str, candidates: Sequence[Recipe]) -> list[Report | None]:
    """The file's report for each candidate. If there is just one of each, their names need not match."""
    reports = storage.load_all(os.path.expanduser(path))
    if not all(each.complete and not each.shard for each in reports):
        raise UsageError(f"{path} is only part of a run, so it cannot be a baseline; store a whole one")
    for report in reports:
        figures_in(report)  # a damaged one is refused before the work, and not after
    if len(reports) == len(candidates) == 1:
        return [reports[0]]
    by_subject = {str(report.subject): report for report in reports}
    if not any(str(each) in by_subject for each in candidates):
        raise UsageError(f"{path} has no report on {candidates[0]}; it has {', '.join(by_subject)}")
    return [by_subject.get(str(each)) for each in candidates]


@contextmanager
def live(
    server: Server, candidate: Recipe, target: str | None, revision: str | None, python: str | None
) -> Iterator[Live]:
    """The candidate with another target, revision or Python in place of its own. Copies are removed after."""
    recipe = candidate = replace(candidate, against=None)
    if target is not None:
        other = recipe_for(target, candidate.strategy)
        recipe = replace(
            candidate,
            target=other.target,
            source=other.source,
            roots=tuple(dict.fromkeys([*other.roots, *candidate.roots])),
        )
    name, is_reference = str(recipe), python is not None and target is None
    if revision is None and python is None:
        yield Live(name, recipe, server)
        return
    recipe = replace(recipe, requests=_todays_requests(recipe))
    with tempfile.TemporaryDirectory(prefix="tokstress-baseline-", ignore_cleanup_errors=True) as scratch:
        front, lent, copy = (Path(scratch).resolve() / part for part in ("front", "lent", "copy"))
        front.mkdir()
        program = candidate.python if python is None else environments.locate(python, "--baseline-python")
        checkout = None if revision is None else check_out(revision, copy)
        modules = importable(checkout) if checkout else {}
        theirs = environments.inspect(program or None, modules)
        old = Revision(checkout, theirs, modules) if checkout else None
        path, folder = theirs.path, os.getcwd()
        if old:
            name += f" at {revision}"
            if not old.checkout.commit.startswith(str(revision)):
                name += f" ({old.checkout.commit[:10]})"
            path, folder, recipe = old.path(front, recipe), old.old(folder), old.recipe(recipe)
            os.makedirs(folder, exist_ok=True)
        path = environments.lend(theirs.python, [str(front), *path], lent, old.own_subjects() if old else {})
        if python is not None:
            name += f" under {python}"
        with Server(Home(theirs.python, path, folder)) as own:
            yield Live(
                name, recipe, own, lambda loaded: old.verify(recipe, loaded) if old else [], is_reference
            )


def _todays_requests(recipe: Recipe) -> str:
    """Return the path of today's file of requests, so that both sides do the same work.

    A module inside a package keeps its name, since it can only be imported with that package.
    """
    if recipe.requests.endswith(".py"):
        return os.path.abspath(recipe.requests)
    if recipe.requests.isidentifier() and (path := locate(f"{recipe.requests}.py", recipe.roots)).is_file():
        return str(path)
    return recipe.requests
