"""Says what a pass rests on: which tokenizers were seen, on how many threads, and with which options."""

from collections.abc import Iterator, Sequence

from tokstress._core.wording import count
from tokstress._watch.session import Note
from tokstress._watch.words import line_of, options, place

_MOST_TOKENIZERS, _MOST_OPTIONS = 20, 6


def seen(totals: Sequence[Note]) -> Iterator[str]:
    """Yield a sentence for each line that made tokenizers, over all processes."""
    by_line: dict[str, list[Note]] = {}
    for use in (use for each in totals for use in each["uses"]):
        by_line.setdefault(place(line_of(use["made"])), []).append(use)
    for line, uses in list(by_line.items())[:_MOST_TOKENIZERS]:
        yield _sentence(line, uses)
    if len(by_line) > _MOST_TOKENIZERS:
        yield f"saw the tokenizers of {count(len(by_line) - _MOST_TOKENIZERS, 'more line')}"


def _sentence(line: str, uses: Sequence[Note]) -> str:
    names = dict.fromkeys(each["made"]["name"] or each["made"].get("class", "") for each in uses)
    number, threads = sum(each["tokenizers"] for each in uses), max(each["threads"] for each in uses)
    if number == 1:
        spread = f"on {count(threads, 'thread')}"
    elif threads == 1:
        spread = "each on 1 thread"
    else:
        spread = f"each on up to {count(threads, 'thread')}"
    if all(each["is_cured"] for each in uses):
        spread += " and guarded by tokstress"
    kinds = list(dict.fromkeys(options(wants) or "no options" for each in uses for wants in each["options"]))
    given = "; ".join(kinds[:_MOST_OPTIONS])
    if len(kinds) > _MOST_OPTIONS:
        given += "; and others"
    noun = "pooled tokenizer" if all(each["made"]["is_replica"] for each in uses) else "tokenizer"
    what = f"{count(number, noun)} ({', '.join(filter(None, names))}) from {line}"
    if all(each["made"].get("is_immutable") for each in uses):
        return f"saw {what}, {spread}; immutable, so calls cannot conflict"
    return f"saw {what}, {spread}, with: {given or 'no options'}"


def is_one_for_each_thread(made: Note, totals: Sequence[Note]) -> bool:
    """Whether that line made several tokenizers in a process, and none was used by two threads."""
    uses = [use for each in totals for use in each["uses"] if use["made"]["line"] == made["line"]]
    return any(each["tokenizers"] > 1 for each in uses) and all(each["threads"] == 1 for each in uses)
