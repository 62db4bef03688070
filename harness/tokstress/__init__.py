"""Finds out whether a tokenizer survives threads, processes and asyncio.

Names load on first use: servers import `tokstress.wrappers`, and every pytest run imports our plugin,
and neither should pay for the harness.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokstress._core.errors import UsageError
    from tokstress._core.report import Finding, Report, Result
    from tokstress._run.assertion import assert_round_trips
    from tokstress._run.library import check
    from tokstress._views.summary import render

__all__ = ["Finding", "Report", "Result", "UsageError", "assert_round_trips", "check", "render"]

_HOMES = {
    "Finding": "_core.report",
    "Report": "_core.report",
    "Result": "_core.report",
    "UsageError": "_core.errors",
    "assert_round_trips": "_run.assertion",
    "check": "_run.library",
    "render": "_views.summary",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
