"""Reports as one HTML page that needs nothing else."""

from collections.abc import Sequence
from html import escape

from tokstress._data.report import Report
from tokstress._views import terminal


def render(reports: Sequence[Report]) -> str:
    body = "".join(f"<pre>{escape(terminal.render(report))}</pre>\n" for report in reports)
    return f'<!doctype html>\n<meta charset="utf-8">\n<title>tokstress</title>\n{body}'
