"""The files that a run was asked to leave: the JSON report, and the views drawn from it."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from tokstress._core.errors import UsageError
from tokstress._core.report import Report
from tokstress._options import OUTPUTS
from tokstress._run.reports import storage

KINDS = tuple(each.key for each in OUTPUTS)
_RESTS = 20
"""While a run goes on, drawing the views may take one part in this many of its time."""


class Destinations:
    """Making one checks the paths, so that a run's results cannot be lost to a typo."""

    def __init__(self, paths: dict[str, str | None], *, spare: Iterable[str] = ()) -> None:
        """`paths` has a path for some of `KINDS`. `spare` names files that are read, and must stay."""
        taken = {os.path.realpath(path): "is read as input" for path in spare}
        self._paths = {kind: path for kind, path in paths.items() if path is not None}
        self._next_drawing = 0.0
        for kind, path in self._paths.items():
            if not path:
                raise UsageError(f"the path for the {kind} output is empty")
            if use := taken.get(os.path.realpath(path)):
                raise UsageError(f"cannot write the {kind} output to {path}: that file {use}")
            taken[os.path.realpath(path)] = f"takes the {kind} output"
            storage.require_writable(path)
            if not storage.is_stream(path):
                self._paths[kind] = os.path.abspath(path)

    @property
    def stores_json(self) -> bool:
        """In a file that `replay` can read."""
        return "json" in self._paths and not storage.is_stream(self._paths["json"])

    def write(self, reports: Sequence[Report], *, last: bool = True) -> list[Report]:
        """Write each file atomically, and return the reports with the path that `replay` can take.

        Pass `last=False` while the run goes on. Streams then get nothing, and the views may lag.
        """
        due = {kind: path for kind, path in self._paths.items() if last or not storage.is_stream(path)}
        reports = list(reports)
        if path := due.pop("json", None):
            storage.write(path, storage.dumps(reports))
            if not storage.is_stream(path):
                reports = [replace(report, path=path) for report in reports]
        if due and (last or time.monotonic() >= self._next_drawing):
            started = time.monotonic()
            for path, text in Outputs(**due).texts(reports).items():
                storage.write(path, text)
            self._next_drawing = started + _RESTS * (time.monotonic() - started)
        return reports


@dataclass(frozen=True)
class Outputs:
    """Where each view goes, if it is wanted. Each is named for its module, which loads only then."""

    junit: str | None = None
    html: str | None = None
    markdown: str | None = None

    def texts(self, reports: Sequence[Report]) -> dict[str, str]:
        """The text for each path, to be written as UTF-8."""
        reports = [replace(report, path=_portable(report.path)) for report in reports]
        wanted = {path: view for view, path in vars(self).items() if path}
        return {
            path: import_module(f"tokstress._views.{view}").render(reports) for path, view in wanted.items()
        }


def _portable(path: str | None) -> str | None:
    """These files are read on other machines, where a CI job's own folder means nothing."""
    if path is None or not Path(path).is_relative_to(Path.cwd()):
        return path
    relative = str(Path(path).relative_to(Path.cwd()))
    return f"./{relative}" if relative.startswith("-") else relative
