"""The files that are drawn from reports."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokstress._data.report import Report
from tokstress._views import html, junit, markdown


@dataclass(frozen=True)
class Outputs:
    """Where each view goes, if it is wanted."""

    junit: str | None = None
    html: str | None = None
    markdown: str | None = None

    def texts(self, reports: Sequence[Report]) -> dict[str, str]:
        """The text for each path, to be written as UTF-8."""
        views = ((self.junit, junit.render), (self.html, html.render), (self.markdown, markdown.render))
        return {path: render(reports) for path, render in views if path}
