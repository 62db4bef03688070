"""From what a watched process noted to a finding: both calls, the tokenizer, the state and the cure."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from tokstress._core.report import AND, Finding
from tokstress._plans import findings
from tokstress._tracing.frames import shorten
from tokstress._watch.session import Note

_SAFE = "tokstress.wrappers.make_thread_safe"
_PER_CALL = ("backend.truncation", "backend.padding", "backend.encode_special_tokens")
_MOST_NAMED = 4


def place(line: Sequence[Any]) -> str:
    return f"{shorten(line[0], [os.getcwd()])}:{line[1]}"


def _made(note: Note, kind: str, cause: str, fault: str, heading: str, cure: str) -> Finding:
    """The id names the `fault` and the tokenizer, and not the calls: luck decides which meet first."""
    made, calls = note["made"], note["calls"]
    file, _, function = made["line"]
    named = findings.make(kind, [fault], [f"{PurePath(file).stem}.{function} {made['variable']}"])
    what = " ".join(filter(None, ["The tokenizer", made.get("name")]))
    lines = [heading, *(line for pair in zip("AB", calls, strict=False) for line in _call(*pair))]
    lines.append(
        f"{what} was {'made' if made['is_new'] else 'first seen'} at {place(made['line'])}"
        + f", by {made['maker']}" * bool(made["maker"])
    )
    lines += [f"In the test {note['test']}"] * bool(note["test"])
    return replace(
        named,
        cause=f"{cause} of the tokenizer from {place(made['line'])}",
        summary="\n".join(lines),
        where=tuple(dict.fromkeys(place(each["line"]) for each in (*calls, made))),
        stacks=tuple(map(_stack, calls)),
        cure=cure,
    )


def _call(letter: str, call: Note) -> Iterator[str]:
    through = f", through a {call['holder']}" if call["holder"] else ""
    yield f"  {letter}: {place(call['line'])} in {call['line'][2]}, on the thread {call['thread']!r}{through}"
    if call["change"] or call["wants"]:
        yield (
            f"     changes {call['change']}"
            if call["change"]
            else f"     {_options(call['wants']) or 'no options'}"
        )
    if call["text"] is not None:
        yield f"     given {call['text']}"


def _options(wants: Sequence[Any]) -> str:
    cut, pad, splits = wants
    options: dict[str, Any] = {}
    if isinstance(cut, list):
        options |= {"truncation": cut[0] == "longest_first" or cut[0], "max_length": cut[1], "stride": cut[2]}
    if isinstance(pad, list):
        options |= {"padding": "max_length" if pad[0] else True, "pad_to_multiple_of": pad[1]}
        options |= {
            "max_length": pad[0] or options.get("max_length"),
            "padding_side": pad[2] == "left" and "left",
        }
    options["split_special_tokens"] = splits
    words = [f"{name}={value!r}" for name, value in options.items() if value]
    return ", ".join(words + ["what was set on the backend"] * (int in (type(cut), type(pad))))


def _stack(call: Note) -> tuple[str, ...]:
    """From the user's own line outwards, after the library's frame that reached the tokenizer."""
    lines, own = call["stack"], call["line"]
    start = lines.index(own) if own in lines else len(lines)
    kept = [*lines[: min(start, 1)], *lines[1:start][-1:], own, *lines[start + 1 :]]
    return tuple(f"{place(each)} in {each[2]}" for each in kept)


def _safe(note: Note) -> str:
    made, calls = note["made"], note["calls"]
    name = made["variable"] or ("obj" if made["maker"] else "tok")
    if made["maker"]:
        paths = map(made["paths"].get, (made["maker"], *(each["holder"] for each in calls)))
        name += next(filter(None, paths), ".tokenizer")
    return f"{name} = {_SAFE}({name})   # " + (
        f"straight after {place(made['line'])}" if made["is_new"] else "where it is made"
    )


def _explorer(note: Note) -> str:
    """The check that makes the calls which were seen."""
    name, calls = note["made"].get("name", ""), note["calls"]
    options = [_options(each["wants"]) for each in calls if each["wants"]]
    # A pad token that the program added would be missing.
    lacks_padding = note["made"].get("was_padded") and any("padding" in each for each in options)
    if (
        not re.fullmatch(r"[\w/.~][\w/.@~ -]*", name)
        or lacks_padding
        or len(options) < 2
        or "backend" in str(options)
    ):
        return ""
    declared = (
        word for each in options for word in ("--call", f"__call__(text, {each})".replace(", )", ")"))
    )
    return "\nto explore these calls: " + shlex.join(
        ["tokstress", "check", name, "--scenario", "race.discovered", *declared]
    )


def race(note: Note) -> Finding:
    states = note["states"]
    writer = next((each for each in note["calls"] if each["change"]), None)
    if writer is None:
        heading = f"Two threads were inside one tokenizer at once, and need different {' and '.join(states)}."
        return _made(note, "race", AND.join(states), "settings", heading, _safe(note) + _explorer(note))
    cure = f"make this change before threads share it; or:\n{_safe(note)}"
    if not states[0].endswith("added_tokens"):
        cure += "\nand for a value of one request's own: with tokstress.wrappers.lease(tok) as own: ..."
    heading = f"One thread changed {states[0]} while another was inside the tokenizer."
    return _made(note, "race", states[0], "settings" if states[0] in _PER_CALL else states[0], heading, cure)


def overwritten(note: Note) -> Finding:
    """It has the id of a race on that state, as the same lines can show either."""
    state = note["calls"][0]["change"]
    heading = f"A set {state}, and B replaced it before A's own call."
    cure = "hold one lock from the setting to the end of the call; or pool it, and do both in a lease:\n"
    return _made(note, "race", state, state, heading, f"{cure}with tokstress.wrappers.lease(tok) as own: ...")


def with_others(finding: Finding, notes: Sequence[Note]) -> Finding:
    """The same cause, as these met it too."""
    lines = {place(call["line"]): None for each in notes for call in each["calls"]}
    more = [each for each in lines if each not in finding.where]
    told = [f"Also at {', '.join(more[:_MOST_NAMED])}"] * bool(more)
    told += ['The backend raised "Already borrowed"'] * any(each["event"] == "borrowed" for each in notes)
    return replace(finding, summary="\n".join([finding.summary, *told]), where=(*finding.where, *more))


def borrowed(note: Note) -> Finding:
    """Where the calls show what was changed, it is that race: luck decides whether a race also raises."""
    if any(each.startswith("backend.") for each in note["states"]):
        return race(note)
    heading = 'The backend raised "Already borrowed": one thread changed it while another was inside.'
    return _made(note, "race", findings.BORROWED, "settings", heading, _safe(note))


def fork(note: Note) -> Finding:
    heading = f"The process forked at {place(note['at'])} while the thread of A was inside the tokenizer"
    if note["event"] == "forked":
        heading += ".\nThe child then made the call B, and nothing there will ever free what A holds."
    else:
        heading += "; a child that uses it can hang."
    cure = f"start workers with spawn, or before any thread; or:\n{_safe(note)}"
    finding = _made(note, "hang", "a fork during a call", "a fork", heading, cure)
    return replace(finding, where=(place(note["at"]), *finding.where))


def stalled(note: Note) -> Finding:
    line = note["calls"][0]["line"]
    heading = f"The call at {place(line)} kept the event loop waiting for {note['seconds'] * 1e3:,.0f} ms."
    cure = "tok = tokstress.wrappers.AsyncTokenizer(tok)   # and await its calls"
    return _made(
        note, "stall", f"a call in {line[2]} on the event loop", f"the loop in {line[2]}", heading, cure
    )


def reloaded(note: Note) -> Finding:
    heading = (
        f"The tokenizer at {place(note['made']['line'])} is made again and again, and dropped after use."
    )
    cure = f"make it once, and share that: tok = {_SAFE}(tok)"
    return _made(note, "slowdown", "repeated loading", "reloading", heading, cure)
