"""Writes the files that a run was asked for: the JSON report, and the views drawn from it."""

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
_TIME_PER_DRAWING = 20
"""During a run, the time between drawings of the views is this many times as long as one drawing."""


class Destinations:
    """The output files of a run. Paths are checked before the run, so that a typo cannot lose its results."""

    def __init__(self, paths: dict[str, str | None], *, spare: Iterable[str] = ()) -> None:
        """`paths` has a path for some of `KINDS`.

        `spare` names input files, which must not be overwritten.
        """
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
        """Whether the JSON report goes to a file that `replay` can read."""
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
            self._next_drawing = started + _TIME_PER_DRAWING * (time.monotonic() - started)
        return reports


@dataclass(frozen=True)
class Outputs:
    """The path for each view that is wanted.

    A field is named for its module, which is imported only if needed.
    """

    junit: str | None = None
    html: str | None = None
    markdown: str | None = None

    def texts(self, reports: Sequence[Report]) -> dict[str, str]:
        """Return the text for each path, to be written as UTF-8."""
        reports = [replace(report, path=_portable(report.path)) for report in reports]
        wanted = {path: view for view, path in vars(self).items() if path}
        return {
            path: import_module(f"tokstress._views.{view}").render(reports) for path, view in wanted.items()
        }


def _portable(path: str | None) -> str | None:
    """Make a path relative to the current folder, since the views of a CI job are read on other machines."""
    if path is None or not Path(path).is_relative_to(Path.cwd()):
        return path
    relative = str(Path(path).relative_to(Path.cwd()))
    return f"./{relative}" if relative.startswith("-") else relative
