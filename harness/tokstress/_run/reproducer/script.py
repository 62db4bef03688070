"""Puts the script together, and tries it."""

import re
import subprocess
import sys
from importlib.resources import files
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._core.report import Finding
from tokstress._core.subject import Recipe
from tokstress._plans.boundaries.crossing import Crossing
from tokstress._plans.boundaries.drift import Drift
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.race.turns import Turns
from tokstress._plans.serial import Serial
from tokstress._run.reproducer import source
from tokstress._transports import registry
from tokstress._views.terminal import printable

_MODULES = """asyncio cloudpickle collections copy datasets.fingerprint dill inspect itertools multiprocessing
multiprocessing.reduction os pickle sys threading time traceback""".split()  # noqa: SIM905
_DUMPERS = {
    **dict.fromkeys(("cloudpickle", "interpreter", "joblib", "ray", "dask"), "cloudpickle"),
    **dict.fromkeys(("dill", "datasets"), "dill"),
}
_LONGEST_RUN = 300
FIRST_WORDS = b'"""Exits 1 while this fault is there'


def can_be_written(finding: Finding) -> bool:
    return isinstance(finding.plan, Interleaving | Serial | Turns | Crossing | Drift)


def text_of(finding: Finding, recipe: Recipe, *, forks: bool, timeout: float) -> str:
    """`forks` says that a fork of a built subject is as good as a new one."""
    if not can_be_written(finding):
        raise UsageError(
            f"no script can be written for {finding.id}; "
            "there are scripts for races that replay exactly, for serial faults and for pickling faults"
        )
    import jinja2

    text, name = files(__package__).joinpath("script.py.j2").read_text(encoding="utf-8"), finding.traits.name
    if not source.is_name(name) or name in _MODULES or re.search(rf"\b{name}[.(\[]", text):
        name = "subject"
    calls = source.Calls(name)
    fields = _fields(finding.plan, calls, name)
    fields |= {
        "name": name,
        "subject": "BUILT" if forks else "build()",
        "summary": printable(f"{finding.summary.rstrip('.')}.\nCause: {finding.cause}").split("\n"),
        "folders": source.folders(recipe),
        "build": source.build(recipe),
        "functions": calls.functions,
        "constants": calls.constants,
        "decodes": any("return decode(" in each for each in calls.functions),
        "tolerance": float(finding.traits.tolerance),
        "timeout": round(timeout),
    }
    template = jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True)
    code = template.render(fields, summary=[], constants=[], functions=[], build="", imports=[])
    imports = [each for each in _MODULES if re.search(rf"\b{each}\.", code)]
    return str(template.render(fields, imports=imports))


def _fields(plan: Any, calls: source.Calls, name: str) -> dict[str, Any]:
    if isinstance(plan, Interleaving):
        return _of_a_race(plan, calls, name)
    if isinstance(plan, Turns):
        calls.name(plan.a, "a"), calls.name(plan.b, "b")
        return {"kind": "turns", "lists": []}
    if isinstance(plan, Serial):
        return {"kind": "serial", "lists": [f"CALLS = {calls.listed(plan.calls)}"]}
    if isinstance(plan, Drift):
        hashed = f"datasets.fingerprint.Hasher.hash({name})" * (plan.transport == "datasets")
        lists = [f"CALLS = {calls.listed(plan.calls)}"]
        return {"kind": "drift", "lists": lists, "sending": hashed or _dumped(plan.transport, name)}
    transport = plan.transports[0]
    lists = [f"BEFORE = {calls.listed((*plan.before, *plan.changes))}"]
    fields = {"kind": "crossing", "lists": [*lists, f"PROBES = {calls.listed(plan.probes)}"]}
    if transport in ("copy", "deepcopy"):
        return fields | {"sending": f"answers(copy.{transport}({name}))"}
    loads = "dill" if _DUMPERS.get(transport) == "dill" else "pickle"
    return fields | {"sending": _dumped(transport, name), "loads": f"{loads}.loads"}


def _dumped(transport: str, name: str) -> str:
    channel = registry.channel(transport)
    if channel == "pickle":
        return f"pickle.dumps({name}, {int(registry.variant(transport))})"
    if channel in _DUMPERS:
        return f"{_DUMPERS[channel]}.dumps({name})"
    return f"bytes(multiprocessing.reduction.ForkingPickler.dumps({name}))"


def _of_a_race(plan: Interleaving, calls: source.Calls, name: str) -> dict[str, Any]:
    """Every line of the files is tried, since a cure may only move the one that showed it."""
    *earlier, last = plan.schedules
    pauses = list(filter(None, (last.pause, last.b_pause, last.again)))
    if not pauses:
        raise UsageError("no script can be written for a race that needs no pause")
    racers = [
        calls.name(call, who) for who, call in zip("abc", (last.a, last.b, last.c), strict=True) if call
    ]
    stops = [", first" + ", first + 1" * bool(last.again), ", second" * bool(last.b_pause), ""]
    lists = [
        f"FILES = {tuple(dict.fromkeys(each.place.file for each in pauses))!r}",
        f"BEFORE = {calls.listed([*(call for each in earlier for call in each.calls), *last.before])}",
        f"AFTER = {calls.listed(last.after)}",
    ]
    return {
        "kind": "race",
        "lists": lists,
        "racers": racers,
        "callers": [f"Caller({who}, {name}{stop})" for who, stop in zip(racers, stops, strict=False)],
        "rounds": 2 + bool(last.again),
        "pausers": 1 + bool(last.b_pause),
        "visits": max(each.visit for each in pauses),
        "within_lines": any(each.offset is not None for each in pauses),
    }


def shows(path: str) -> bool:
    """Whether the script finds its fault."""
    try:
        done = subprocess.run([sys.executable, path], capture_output=True, timeout=_LONGEST_RUN, check=False)
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 1 and b"FAULT:" in done.stdout
