"""Writes the cure for each finding of `watch`, as Python that runs as it stands after `import tokstress`."""

import ast
import re
import shlex
from pathlib import Path

from tokstress._watch.session import Note
from tokstress._watch.words import line_of, options, place

_PROTECT = (
    "tokstress.wrappers.protect()   # once, as the program starts\n"
    "# Or leave the program as it is, and put `tokstress protect --` before its command."
)
_OR_PROTECT = "# Or, for every tokenizer at once, put `tokstress protect --` before the command."
COMPILE_ONCE = (
    "# Edit and compile the Tokenizer once, before threads start, and share what compile() returns.\n"
    "# Give each call its own options: compiled.encode(text, truncation=Truncation(n), padding=...)"
)
"""The cure for any fault on an editable `Tokenizer` of tokenizers 1.0, which our wrappers do not take."""


def for_calls(note: Note) -> str:
    """Return the cure for calls that only need to be kept apart."""
    if any(each["is_bare"] for each in note["calls"]):  # `protect` guards only tokenizers of transformers
        return _pooled(note)
    return f"{_pooled(note)}\n{_OR_PROTECT}" if _assignment(note) else _PROTECT


def for_a_change(note: Note) -> str:
    if note["states"][0].endswith("added_tokens"):
        return f"{for_calls(note)}\n# Or add the tokens before threads share the tokenizer."
    return (
        f"{for_a_setting(note)}\n# If the value is for all calls, set it before threads share the tokenizer."
    )


def for_a_setting(note: Note) -> str:
    """Return the cure for a setting that must last until the same caller's next call."""
    lock = "one lock from the setting to the end of the call. protect() cannot cure this."
    is_in_a_library = any(each["application"] and each["change"] for each in note["calls"])
    if is_in_a_library or (note["made"]["maker"] and not _assignment(note)):
        return f"# Hold {lock}\n# Where a library does both, hold it around each call of that library."
    lease = f"with tokstress.wrappers.lease({_variable(note)}) as own: ...   # set it and call on `own`"
    return f"{_pooled(note)}\n{lease}\n# Or hold {lock}"


def for_a_fork(note: Note) -> str:
    return f"{for_calls(note)}\n# Or start workers with spawn, or before any thread."


def for_a_stall(note: Note) -> str:
    if not (assigned := _assignment(note)):
        advice = "# Make this call on a thread, with asyncio.to_thread, and guard the tokenizer:"
        return f"{advice}\n{for_calls(note)}"
    return f"{assigned[0]} = tokstress.wrappers.AsyncTokenizer({assigned[0]})   # and await its calls"


def for_reloading(note: Note) -> str:
    return f"# Make it once, and share it:\n{for_calls(note)}"


def explorer(note: Note) -> str:
    """Return a comment with the `tokstress check` command that races the two calls, or ""."""
    name, calls = note["made"].get("name", ""), note["calls"]
    given = [options(each["wants"]) for each in calls if each["wants"]]
    # The check would load the tokenizer anew, without a pad token that the program added.
    lacks_padding = note["made"].get("was_padded") and any("padding" in each for each in given)
    are_options = not any("backend" in each or "truncation_side" in each for each in given)
    if not re.fullmatch(r"[\w/.~][\w/.@~ -]*", name) or lacks_padding or len(given) < 2 or not are_options:
        return ""
    declared = (word for each in given for word in ("--call", f"__call__(text, {each})".replace(", )", ")")))
    command = shlex.join(["tokstress", "check", name, "--scenario", "race.discovered", *declared])
    return f"\n# To explore these calls: {command}"


def _pooled(note: Note) -> str:
    name, made = _variable(note), note["made"]
    if assigned := _assignment(note):
        where = f"straight after {place([made['line'][0], assigned[1]])}"
    else:
        where = f"with the tokenizer from {place(line_of(made))} for `tok`"
    return f"{name} = tokstress.wrappers.make_thread_safe({name})   # {where}"


def _variable(note: Note) -> str:
    return assigned[0] if (assigned := _assignment(note)) else "tok"


def _assignment(note: Note) -> tuple[str, int] | None:
    """Return the user's variable that this tokenizer is assigned to, and the last line of that assignment."""
    made = note["made"]
    if made["maker"] or not made.get("span") or any(e["is_bare"] != made["is_bare"] for e in note["calls"]):
        return None
    try:
        source = ast.parse(Path(made["line"][0]).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None
    for node in ast.walk(source):
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(call := node.value, ast.Call):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            # Only its end is compared: Python puts the start of a method's call at the method's name.
            is_it = [call.end_lineno, call.end_col_offset] == made["span"][1::2]
            if is_it and len(targets) == 1 and re.fullmatch(r"[\w.]+", name := ast.unparse(targets[0])):
                return name, node.end_lineno or node.lineno
    return None
