"""Turns a note from a watched process into a finding, which names the calls, the tokenizer and the cure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from tokstress._core.causes import AND, STATE, Cause, CauseType
from tokstress._core.cures import Cure
from tokstress._core.report import Finding
from tokstress._plans import findings
from tokstress._watch import cures
from tokstress._watch.session import Note
from tokstress._watch.words import line_of, options, place

_PER_CALL = ("backend.truncation", "backend.padding", "backend.encode_special_tokens")
_MOST_NAMED = 4
_CALL_SETTINGS = CauseType("settings", "the settings of a call")
_FORK = CauseType("fork", "a fork during a call")
_STALL = CauseType("stall-in", "a call in {name} on the event loop")
_RELOADING = CauseType("reloading", "repeated loading")


def _finding(note: Note, kind: str, cause: str, fault: Cause, heading: str, cure: str) -> Finding:
    """Return a finding. Its id names the `fault` and the tokenizer, as which calls collide is luck."""
    made, calls = note["made"], note["calls"]
    file, _, function = made["line"]
    named = findings.make(kind, [fault], [f"{PurePath(file).stem}.{function} {made['variable']}"])
    what = " ".join(filter(None, ["The tokenizer", made.get("name")]))
    lines = [heading, *(line for pair in zip("AB", calls, strict=False) for line in _call(*pair))]
    origin = place(line_of(made))
    maker = f", by {made['maker']}" if made["maker"] else ""
    lines.append(f"{what} was {'made' if made['is_new'] else 'first seen'} at {origin}{maker}")
    if note["test"]:
        lines.append(f"In the test {note['test']}")
    places = [*map(line_of, (*calls, made)), *filter(None, (each["application"] for each in calls))]
    return replace(
        named,
        causes=(replace(fault, words=f"{cause} of the tokenizer from {origin}"),),
        summary="\n".join(lines),
        where=tuple(dict.fromkeys(map(place, places))),
        stacks=tuple(map(_stack, calls)),
        remedy=Cure(cures.COMPILE_ONCE if made.get("is_uncompiled") else cure),
    )


def _call(letter: str, call: Note) -> Iterator[str]:
    line, library = line_of(call), call["application"]
    thread = f"the thread {call['thread']!r}" if call["thread"] else f"thread {call['thread_number']}"
    through = f", through a {call['holder']}" if call["holder"] else ""
    yield f"  {letter}: {place(line)} in {line[2]}, on {thread}{through}"
    if library and library != line:
        yield f"     by way of {place(library)} in {library[2]}"
    if call["change"]:
        yield f"     changes {call['change']}"
    elif call["wants"]:
        yield f"     {options(call['wants']) or 'no options'}"
    if call["text"] is not None:
        yield f"     given {call['text']}"


def _stack(call: Note) -> tuple[str, ...]:
    """Return a call's stack. If it has none of the user's lines, add the line that handed the work over."""
    lines = call["stack"] if call["line"] in call["stack"] else [*call["stack"], call["line"]]
    return tuple(f"{place(each)} in {each[2]}" for each in lines)


def race(note: Note) -> Finding:
    states = note["states"]
    writer = next((each for each in note["calls"] if each["change"]), None)
    if writer is None:
        heading = f"Two threads were inside one tokenizer at once, and need different {' and '.join(states)}."
        cure = cures.for_calls(note) + cures.explorer(note)
        return _finding(note, "race", AND.join(states), _CALL_SETTINGS(), heading, cure)
    cure = cures.for_a_change(note)
    heading = f"One thread changed {states[0]} while another was inside the tokenizer."
    return _finding(
        note,
        "race",
        states[0],
        _CALL_SETTINGS() if states[0] in _PER_CALL else STATE(states[0]),
        heading,
        cure,
    )


def overwritten(note: Note) -> Finding:
    """Return the finding for an overwritten setting.

    Its id is that of a race, as the same lines can show either.
    """
    state = note["calls"][0]["change"]
    heading = f"A set {state}, and B replaced it before A's own call."
    return _finding(note, "race", state, STATE(state), heading, cures.for_a_setting(note))


def with_others(finding: Finding, notes: Sequence[Note]) -> Finding:
    """Add to a finding the lines at which other notes saw the same cause."""
    lines = {place(line_of(call)): None for each in notes for call in each["calls"]}
    more = [each for each in lines if each not in finding.where]
    told = [f"Also at {', '.join(more[:_MOST_NAMED])}"] if more else []
    if any(each["event"] == "borrowed" for each in notes):
        told.append('The backend raised "Already borrowed"')
    return replace(finding, summary="\n".join([finding.summary, *told]), where=(*finding.where, *more))


def borrowed(note: Note) -> Finding:
    """Return the finding for a borrow error. If the changed state is known, it is the race on that state."""
    if any(each.startswith("backend.") for each in note["states"]):
        return race(note)
    heading = 'The backend raised "Already borrowed": one thread changed it while another was inside.'
    return _finding(
        note, "race", findings.ALREADY_BORROWED.wording, _CALL_SETTINGS(), heading, cures.for_calls(note)
    )


def fork(note: Note) -> Finding:
    heading = f"The process forked at {place(note['at'])} while the thread of A was inside the tokenizer"
    if note["event"] == "forked":
        heading += ".\nThe child then made the call B, and nothing there will ever free what A holds."
    else:
        heading += "; a child that uses it can hang."
    cure = cures.for_a_fork(note)
    finding = _finding(note, "hang", "a fork during a call", _FORK(), heading, cure)
    return replace(finding, where=(place(note["at"]), *finding.where))


def stalled(note: Note) -> Finding:
    call, milliseconds = note["calls"][0], note["seconds"] * 1e3
    line = call["line"]
    heading = f"The call at {place(line_of(call))} kept the event loop waiting for {milliseconds:,.0f} ms."
    cure = cures.for_a_stall(note)
    return _finding(note, "stall", f"a call in {line[2]} on the event loop", _STALL(line[2]), heading, cure)


def reloaded(note: Note) -> Finding:
    heading = (
        f"The tokenizer at {place(line_of(note['made']))} is made again and again, and dropped after use."
    )
    cure = cures.for_reloading(note)
    return _finding(note, "slowdown", "repeated loading", _RELOADING(), heading, cure)
