"""The table of transports against states."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from tokstress._core.report import Report

_STATES = ("fresh", "used", "changed", "twice", "busy")


def is_trip(entry: Mapping[str, Any]) -> bool:
    return entry.get("name") == "round trip" and "transport" in entry


def rows(report: Report) -> list[list[str]]:
    """The header first; empty if nothing was sent. Variants of a transport that fared alike share a row."""
    trips: dict[str, list[Mapping[str, Any]]] = {}
    for entry in report.measurements:
        if is_trip(entry):
            trips.setdefault(str(entry["transport"]), []).append(entry)
    channels = [name.partition(":")[0] for name in trips]
    order = sorted(trips, key=lambda name: channels.index(name.partition(":")[0]))
    table = [["transport", *_STATES, "size", "dump", "load"]]
    for (channel, cells), group in groupby(order, lambda e: (e.partition(":")[0], _cells(trips[e]))):
        names = list(group)
        variants = ",".join(name.partition(":")[2] for name in names)
        table.append([f"{channel}:{variants}".rstrip(":"), *cells, *_costs(trips[names[-1]])])
    return table if trips else []


def _cells(trips: list[Mapping[str, Any]]) -> list[str]:
    verdicts = ({each.get("verdict") for each in trips if each.get("state") == state} for state in _STATES)
    return ["FAIL" if "fail" in seen else "ok" if seen else "-" for seen in verdicts]


def _costs(trips: list[Mapping[str, Any]]) -> list[str]:
    """The least that was seen, since whatever else ran can only have added to it."""
    cells = []
    for name, scale, unit in (
        ("bytes", 1 / 1024, "KiB"),
        ("dump_seconds", 1e3, "ms"),
        ("load_seconds", 1e3, "ms"),
    ):
        seen = [each[name] for each in trips if isinstance(each.get(name), int | float)]
        cells.append(f"{min(seen) * scale:,.1f} {unit}" if seen else "")
    return cells
