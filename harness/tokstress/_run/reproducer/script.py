"""Puts the script together, and tries it."""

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
_HANG, _LONGEST_TIMEOUT = 5, 120
"""Seconds. A script cannot make a timed wait run out at once, so it waits for that."""
FIRST_WORDS = b'"""Exits 1 while this fault is there'


def can_be_written(finding: Finding, recipe: Recipe) -> bool:
    if recipe.requests:
        return isinstance(finding.plan, Scheduled)
    return isinstance(finding.plan, Interleaving | Serial | Turns | Crossing | Drift | Scheduled)


def text_of(finding: Finding, recipe: Recipe, *, forks: bool, timeout: float) -> str:
    """`forks` says that a fork of a built subject is as good as a new one."""
    if not can_be_written(finding, recipe):
        raise UsageError(
            f"no script can be written for {finding.id}; "
            "there are scripts for races that replay exactly, for serial faults, for pickling faults, "
            "and with --requests for the findings of requests.* alone"
        )
    import jinja2

    texts = {each: files(__package__).joinpath(each).read_text(encoding="utf-8") for each in _TEMPLATES}
    text, name = "".join(texts.values()), finding.traits.name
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
    if isinstance(plan, Interleaving) and plan.schedules[-1].expire:
        return _of_programs(Scheduled(tuple(map(program_of, plan.schedules))), calls)
    if isinstance(plan, Interleaving):
        return _of_a_race(plan, calls, name)
    if isinstance(plan, Scheduled):
        return _of_programs(plan, calls)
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
        "# Each has: the calls before, those that overlap, their turns, and the calls after.",
        "# A turn is: who, what is done, where it then stops, and at which visit.",
        "PROGRAMS = [",
        *(f"    *[{program}] * {times}," if times > 1 else f"    {program}," for program, times in repeats),
        "]",
    ]
    return {"kind": "programs", "lists": lists, "longer": waits + _HANG + len(plan.programs)}


def _stop(stop: Stop | None) -> tuple[Any, int]:
    """A script stops at each line of a function in turn, so of a pause it needs only the function."""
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
