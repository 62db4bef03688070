"""Finds out whether a tokenizer survives threads, processes and asyncio.

The names here are imported on first use, so that servers (which import `tokstress.wrappers`) and pytest
(which imports our plugin) do not pay for the harness. The subpackages load on first use too, so that a
printed cure runs after a plain `import tokstress`.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokstress import offload, plugins, scenarios, wrappers  # noqa: F401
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
_SUBPACKAGES = ("offload", "plugins", "scenarios", "wrappers")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES and name not in _SUBPACKAGES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = _HOMES.get(name, name)
        if not find_spec(f"{__name__}.{home.partition('.')[0]}"):
            raise ImportError(f"tokstress.{name} is not in tokstress-slim: install the full tokstress")
        module = import_module(f"{__name__}.{home}")
        return module if name in _SUBPACKAGES else getattr(module, name)
