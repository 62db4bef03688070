"""Assembles the script for a finding from the templates, and runs it to see that it shows the fault."""

import re
import subprocess
import sys
from collections.abc import Sequence
from importlib.resources import files
from itertools import groupby
from typing import Any

from tokstress._core.calls import is_change
from tokstress._core.errors import UsageError
from tokstress._core.programs import Actor, Program, Stop
from tokstress._core.report import Finding
from tokstress._core.schedules import Pause
from tokstress._core.subject import Recipe
from tokstress._plans.boundaries.crossing import Crossing
from tokstress._plans.boundaries.drift import Drift
from tokstress._plans.programs.scheduled import Scheduled
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.race.stage import program_of
from tokstress._plans.race.turns import Turns
from tokstress._plans.serial import Serial
from tokstress._run.reproducer import source
from tokstress._transports import registry
from tokstress._views.terminal import printable

_MODULES = (
    *("asyncio", "cloudpickle", "collections", "concurrent.futures", "copy", "datasets.fingerprint", "dill"),
    *("inspect", "itertools", "multiprocessing", "multiprocessing.reduction", "os", "pickle", "sys"),
    *("threading", "time", "traceback"),
)
_DUMPERS = {
    **dict.fromkeys(("cloudpickle", "interpreter", "joblib", "ray", "dask"), "cloudpickle"),
    **dict.fromkeys(("dill", "datasets"), "dill"),
}
_LONGEST_RUN = 300
_TEMPLATES = ("script.py.j2", "programs.py.j2")
_HANG = 5
"""The seconds after which a script takes a call to have hung."""
_LONGEST_TIMEOUT = 120
"""The seconds for which a script waits for the subject's own timeout, since it cannot advance the clock."""
FIRST_WORDS = b'"""Exits 1 while this fault is there'


def can_be_written(finding: Finding, recipe: Recipe) -> bool:
    if recipe.requests:
        return isinstance(finding.plan, Scheduled)
    return isinstance(finding.plan, Interleaving | Serial | Turns | Crossing | Drift | Scheduled)


def text_of(finding: Finding, recipe: Recipe, *, forks: bool, timeout: float) -> str:
    """Return the script for a finding.

    With `forks`, it forks one built subject instead of building each anew.
    """
    if not can_be_written(finding, recipe):
        raise UsageError(
            f"no script can be written for {finding.id}; "
            "there are scripts for races that replay exactly, for serial faults, for pickling faults, "
            "and with --requests for the findings of requests.* alone"
        )
    import jinja2

    texts = {each: files(__package__).joinpath(each).read_text(encoding="utf-8") for each in _TEMPLATES}
    text, name = "".join(texts.values()), finding.traits.name
    if not source.is_name(name) or name in _MODULES or re.search(rf"\b{name}([.(\[]| =)", text):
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
        "requests": source.requests(recipe),
        "timeout": round(timeout) + fields.get("longer", 0),
    }
    loader = jinja2.DictLoader(texts)
    template = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True).get_template(
        _TEMPLATES[0]
    )
    code = template.render(fields, summary=[], constants=[], functions=[], build="", imports=[])
    imports = [each for each in _MODULES if re.search(rf"\b{each}\.", code)]
    return str(template.render(fields, imports=imports))


def _fields(plan: Any, calls: source.Calls, name: str) -> dict[str, Any]:
    """Return the template's fields for a plan of any type."""
    if isinstance(plan, Interleaving) and plan.schedules[-1].expire:
        return _of_programs(Scheduled(tuple(map(program_of, plan.schedules))), calls)
    if isinstance(plan, Interleaving):
        return _of_a_race(plan, calls, name)
    if isinstance(plan, Scheduled):
        return _of_programs(plan, calls)
    if isinstance(plan, Turns):
        calls.name(plan.a, "a")
        calls.name(plan.b, "b")
        return {"kind": "turns", "lists": []}
    if isinstance(plan, Serial):
        return {"kind": "serial", "lists": [f"CALLS = {calls.listed(plan.calls)}"]}
    if isinstance(plan, Drift):
        if plan.transport == "datasets":
            sending = f"datasets.fingerprint.Hasher.hash({name})"
        else:
            sending = _dumped(plan.transport, name)
        return {"kind": "drift", "lists": [f"CALLS = {calls.listed(plan.calls)}"], "sending": sending}
    transport = plan.transports[0]
    lists = [f"BEFORE = {calls.listed((*plan.before, *plan.changes))}"]
    fields = {"kind": "crossing", "lists": [*lists, f"PROBES = {calls.listed(plan.probes)}"]}
    if transport in ("copy", "deepcopy"):
        return fields | {"sending": f"answers(copy.{transport}({name}))"}
    loads = "dill" if _DUMPERS.get(transport) == "dill" else "pickle"
    return fields | {"sending": _dumped(transport, name), "loads": f"{loads}.loads"}


def _of_programs(plan: Scheduled, calls: source.Calls) -> dict[str, Any]:
    def listed(actors: Sequence[Actor]) -> str:
        return f"[{', '.join(f'({calls.name(each.call)}, {each.thread!r})' for each in actors)}]"

    def spelt(program: Program) -> str:
        turns = [(each.actor, each.action, *_stop(each.until)) for each in program.schedule]
        parts = listed(program.before), listed(program.actors), repr(turns), listed(program.after)
        return "(\n" + "".join(f"        {each},\n" for each in parts) + "    )"

    turns = [turn for each in plan.programs for turn in each.schedule]
    repeats = [(spelt(program), len(list(same))) for program, same in groupby(plan.programs)]
    waits = _LONGEST_TIMEOUT * sum(each.action == "expire" for each in turns)
    functions = dict.fromkeys(_stop(each.until)[0] for each in turns if isinstance(each.until, Pause))
    changes = [each for each in dict.fromkeys(plan.calls) if is_change(each)]
    patience = 0.1 + 2 * plan.programs[-1].patience
    lists = [
        f"FUNCTIONS, CHANGES = {list(functions)!r}, {calls.listed(changes)}",
        f"PATIENCE, HANG, LONGEST_TIMEOUT = {patience:.3f}, {_HANG}, {_LONGEST_TIMEOUT}",
        'MOST_VISITS, NEVER = 60, "never answered"',
        "# A program is: the calls before, the calls that overlap, their turns, and the calls after.",
        "# A turn is: the index of a call, an action, where the call then stops, and at which visit.",
        "PROGRAMS = [",
        *(f"    *[{program}] * {times}," if times > 1 else f"    {program}," for program, times in repeats),
        "]",
    ]
    return {"kind": "programs", "lists": lists, "longer": waits + _HANG + len(plan.programs)}


def _stop(stop: Stop | None) -> tuple[Any, int]:
    """Return a stop as (where, visit).

    A pause becomes just its function, since the script tries each line.
    """
    if isinstance(stop, Pause):
        return (stop.place.file, stop.place.function), 1
    return (stop.kind, stop.visit) if stop else (None, 1)


def _dumped(transport: str, name: str) -> str:
    channel = registry.channel(transport)
    if channel == "pickle":
        return f"pickle.dumps({name}, {int(registry.variant(transport))})"
    if channel in _DUMPERS:
        return f"{_DUMPERS[channel]}.dumps({name})"
    return f"bytes(multiprocessing.reduction.ForkingPickler.dumps({name}))"


def _of_a_race(plan: Interleaving, calls: source.Calls, name: str) -> dict[str, Any]:
    """Return the template's fields for a race.

    The script pauses at every line, as a cure may only move it.
    """
    *earlier, last = plan.schedules
    pauses = list(filter(None, (last.pause, last.b_pause, last.again)))
    if not pauses:
        raise UsageError("no script can be written for a race that needs no pause")
    racers = [
        calls.name(call, who) for who, call in zip("abc", (last.a, last.b, last.c), strict=True) if call
    ]
    a_stops = ", first, first + 1" if last.again else ", first"
    stops = [a_stops, ", second" if last.b_pause else "", ""]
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
        "rounds": 3 if last.again else 2,
        "pausers": 2 if last.b_pause else 1,
        "visits": max(each.visit for each in pauses),
        "within_lines": any(each.offset is not None for each in pauses),
    }


def shows(path: str, python: str) -> bool:
    """Run the script, and return whether it finds its fault."""
    try:
        done = subprocess.run(
            [python or sys.executable, path], capture_output=True, timeout=_LONGEST_RUN, check=False
        )
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 1 and b"FAULT:" in done.stdout
