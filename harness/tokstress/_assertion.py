"""The public assertion: parse, call, print."""

import sys
import textwrap
from collections.abc import Callable, Iterable
from typing import TypeVar

from tokstress._check.arrivals import OPT_OUT
from tokstress._check.assertion import round_trip_findings
from tokstress._data.errors import UsageError
from tokstress._data.settings import DEFAULT_TIMEOUT, Settings
from tokstress._views.story import evidence
from tokstress._views.terminal import printable

T = TypeVar("T")


def assert_round_trips(
    obj: T,
    probe: Callable[[T], object],
    *,
    transports: str | Iterable[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> None:
    """Send `obj` to other processes. There, `probe(copy)` must give what `probe(obj)` gives here.

    Otherwise this raises `AssertionError`, which names the attribute at fault and the cure. `transports` are
    the names that `--transport` takes; the default is all of them.
    """
    __tracebackhide__ = True
    if not callable(probe):
        raise UsageError(f"the probe must be a function of the object; got a {type(probe).__name__}")
    settings = Settings(
        transports=[transports] if isinstance(transports, str) else list(transports), timeout=timeout
    )
    caller = sys._getframe(1).f_globals.get("__name__", "__main__")
    found = round_trip_findings(obj, probe, settings.transports, timeout, caller)
    if not found:
        return
    lines = [f"this {type(obj).__name__} does not survive a round trip"]
    for finding, failed in found.values():
        cure = finding.cure.replace(OPT_OUT, "If you never send it this way, pass transports=[...].")
        told = [*evidence(finding), f"Fails on: {', '.join(dict.fromkeys(failed))}"]
        lines += ["", *told, "Cure:     " + textwrap.indent(cure, " " * 10).lstrip()]
    raise AssertionError(printable("\n".join(lines)))
