"""The files that are drawn from reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from tokstress._data.report import Report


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
        return {path: import_module(f"{__package__}.{view}").render(reports) for path, view in wanted.items()}


def _portable(path: str | None) -> str | None:
    """These files are read on other machines, where a CI job's own folder means nothing."""
    if path is None or not Path(path).is_relative_to(Path.cwd()):
        return path
    relative = str(Path(path).relative_to(Path.cwd()))
    return f"./{relative}" if relative.startswith("-") else relative
