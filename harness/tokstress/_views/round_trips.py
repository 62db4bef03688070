"""Arranges a report's round trips into rows by transport, with a column for each state of the subject."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from tokstress._core.report import Report

STATES = ("fresh", "used", "changed", "twice", "busy")


def is_trip(entry: Mapping[str, Any]) -> bool:
    return entry.get("name") == "round trip" and "transport" in entry


def rows(report: Report) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield each transport's name, verdicts and costs. Variants with the same verdicts share a row."""
    trips: dict[str, list[Mapping[str, Any]]] = {}
    for entry in filter(is_trip, report.measurements):
        trips.setdefault(str(entry["transport"]), []).append(entry)
    channels = [name.partition(":")[0] for name in trips]
    order = sorted(trips, key=lambda name: channels.index(name.partition(":")[0]))
    for (channel, cells), group in groupby(order, lambda e: (e.partition(":")[0], _cells(trips[e]))):
        names = list(group)
        variants = ",".join(name.partition(":")[2] for name in names)
        yield f"{channel}:{variants}".rstrip(":"), cells, _costs(trips[names[-1]])


def _cells(trips: list[Mapping[str, Any]]) -> list[str]:
    cells = []
    for state in STATES:
        verdicts = {each.get("verdict") for each in trips if each.get("state") == state}
        if not verdicts:
            cells.append("")
        else:
            cells.append("fail" if "fail" in verdicts else "pass")
    return cells


def _costs(trips: list[Mapping[str, Any]]) -> list[str]:
    """Return the smallest size and times that were seen, since other load can only have added to them."""
    cells = []
    for name, scale, unit in (
        ("bytes", 1 / 1024, "KiB"),
        ("dump_seconds", 1e3, "ms"),
        ("load_seconds", 1e3, "ms"),
    ):
        seen = [each[name] for each in trips if isinstance(each.get(name), int | float)]
        cells.append(f"{min(seen) * scale:,.1f} {unit}" if seen else "")
    return cells
