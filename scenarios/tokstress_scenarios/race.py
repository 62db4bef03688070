"""Races: two calls, interleaved at every line by the explorer."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Literal

from tokstress.scenarios import (
    DECODE_STREAM,
    Call,
    NotApplicable,
    Plan,
    Race,
    Subject,
    Turns,
    scenario,
)
from tokstress_scenarios.by_kind import material_for

_BEYOND_THE_TEXT = 160
_FIRST_WRITES = 120
_MOST_BRANCHES = 6
_DEEP_SCHEDULES = (100, 30, 30)
"""For each of a few ways through the wrapper. A budget buys the rest."""


def _truncating(tok: Subject) -> Call:
    return tok.encoding(tok.text, truncation=True, max_length=8)


@scenario("race.truncation")
def truncation(tok: Subject) -> Iterator[Plan]:
    """One call truncates while another does not, or to another length.

    A fast tokenizer keeps the length on its one backend, so a call can encode with the other's.
    Cure: make_thread_safe(tok).
    """
    yield Race(_truncating(tok), tok.encoding(tok.text))
    yield Race(
        tok.encoding(tok.text, max_length=12), tok.encoding(tok.other_text, max_length=4), "wrapper-lines"
    )
    overflowing = tok.encoding(
        tok.text, truncation=True, max_length=8, stride=2, return_overflowing_tokens=True
    )
    yield Race(overflowing, _truncating(tok), "wrapper-lines")


@scenario("race.padding")
def padding(tok: Subject) -> Iterator[Plan]:
    """One call pads while another does not, or on another side, or to another multiple.

    Padding lives on the backend too, so a call can get the other's. Cure: make_thread_safe(tok).
    """

    def padded(**options: object) -> Call:
        return tok.encoding(tok.text, padding="max_length", max_length=_BEYOND_THE_TEXT, **options)

    yield Race(padded(), tok.encoding(tok.other_text))
    yield Race(padded(padding_side="left"), padded(padding_side="right"), "wrapper-lines")
    yield Race(tok.encoding(tok.text, padding=True, pad_to_multiple_of=64), padded(), "wrapper-lines")


@scenario("race.special-tokens")
def special_tokens(tok: Subject) -> Iterator[Plan]:
    """One call passes split_special_tokens=True while another does not.

    Text that only spells a control token can then become the real one. Cure: make_thread_safe(tok).
    """
    yield Race(tok.encoding(tok.special_text, split_special_tokens=True), tok.encoding(tok.special_text))


@scenario("race.chat-template")
def chat_template(tok: Subject) -> Iterator[Plan]:
    """apply_chat_template runs beside a call that truncates.

    The prompt can come back cut. Cure: make_thread_safe(tok).
    """
    yield Race(
        Call("apply_chat_template", ([{"role": "user", "content": tok.other_text}],)), _truncating(tok)
    )


@scenario("race.tokenize")
def tokenize(tok: Subject) -> Iterator[Plan]:
    """tokenize runs beside a call that truncates.

    It takes no length, yet its tokens can come back cut. Cure: make_thread_safe(tok).
    """
    yield Race(Call("tokenize", (tok.other_text,)), _truncating(tok))


@scenario("race.tensors")
def tensors(tok: Subject) -> Iterator[Plan]:
    """A padded batch becomes an array while another call turns padding off.

    The rows come back ragged, or the call raises. Cure: make_thread_safe(tok).
    """
    batch = tok.encoding([tok.text, tok.other_text], padding=True, return_tensors="np")
    yield Race(batch, tok.encoding(tok.text))


@scenario("race.translation")
def translation(tok: Subject) -> Iterator[Plan]:
    """One call encodes a source text while another encodes a target text.

    A translation tokenizer switches its language tokens for each, so a call can get the other side's.
    Cure: make_thread_safe(tok).
    """
    source, target = tok.encoding(tok.text), tok.encoding(text_target=tok.other_text)
    # Most tokenizers treat both sides alike, and then the other races have been over these lines.
    yield Race(source, target, "wrapper-lines" if tok.writes(target) <= tok.writes(source) else "every-line")


@scenario("race.bad-words")
def bad_words(tok: Subject) -> Iterator[Plan]:
    """A list of banned words is encoded, and output is decoded token by token, while prompts are truncated.

    A cut phrase bans the wrong ids. Cure: make_thread_safe(tok).
    """
    prompt = tok.encoding(tok.text, truncation=True, max_length=3)
    yield Race(Call("encode", (" cold wind over the river",), {"add_special_tokens": False}), prompt)
    yield Race(
        tok.encoding([" stone bridge by the market", " rain"], add_special_tokens=False), prompt, "writes"
    )
    yield Race(Call(DECODE_STREAM, (tok.ids,)), prompt, "wrapper-lines")


@scenario("race.discovered")
def discovered(tok: Subject) -> Iterator[Plan]:
    """Every call that was seen to write shared state runs beside every method, a wrapper's own included.

    This finds the methods that a wrapper forgot to guard, and state that no list foresaw.
    Cure: make_thread_safe(tok) for the tokenizer; locals or a lock for the wrapper's own state.
    """
    plainest: dict[str, Call] = {}
    writers: dict[tuple[str, frozenset[str], bool], Call] = {}
    for call in tok.calls():
        plain = plainest.setdefault(call.method, call)
        if tok.writes(call):
            writers.setdefault((call.method, tok.writes(call), tok.is_long(call)), call)
        # Not every write can be seen, so each call also meets its own method on other input.
        yield Race(call, tok.twin(plain), "wrapper-lines")
    # Locks leave no trace in the state, so each way through the wrapper meets every other way.
    ways = {tok.wrapper_lines(call): call for call in reversed(plainest.values()) if tok.wrapper_lines(call)}
    for one, other in combinations(ways.values(), 2):
        yield Race(one, other, "wrapper-lines")
    # A branch for some inputs or options may have been left outside the lock.
    branches = {_users_lines(tok, call): call for call in reversed(tok.calls())}
    usual = {_users_lines(tok, call) for call in plainest.values()}
    unusual = [call for lines, call in branches.items() if lines not in usual][:_MOST_BRANCHES]
    yield from (Race(call, tok.twin(call), "wrapper-lines") for call in unusual)
    for writer in writers.values():
        # Only a text that spells a special token can show whether they are split.
        special = [call for call in tok.calls() if call.args == writer.args and not call.options]
        for other in dict.fromkeys(
            [*plainest.values(), *special, *unusual, *filter(tok.is_long, tok.calls())]
        ):
            if other != writer and not _only_bookkeeping(tok, writer, other, plainest):
                yield Race(writer, other, "writes")


def _users_lines(tok: Subject, call: Call) -> frozenset[str]:
    return frozenset(line for line in tok.wrapper_lines(call) if not line.startswith("tokstress/"))


def _only_bookkeeping(tok: Subject, writer: Call, other: Call, plainest: dict[str, Call]) -> bool:
    """What every method writes, such as a pool's list, is met in each method's race with itself."""
    everyones = frozenset.intersection(
        *(tok.writes(c) for c in plainest.values() if c.method != DECODE_STREAM)
    )
    first = next(iter(plainest.values()))
    is_setting = not tok.is_tokenizer or tok.is_long(writer) or tok.is_long(other)
    return not is_setting and tok.writes(writer) <= everyones and first not in (writer, other)


@scenario("race.first-use")
def first_use(tok: Subject) -> Iterator[Plan]:
    """Two calls arrive together on a subject that has never been used.

    Whatever is built or cached on first use can be seen half made.
    Cure: build it before the subject is shared, or publish it only when it is whole.
    """
    for call in tok.calls():
        yield Race(call, tok.twin(call), "first-use")
        yield Race(call, call, "first-use")


@scenario("race.first-writes")
def first_writes(tok: Subject) -> Iterator[Plan]:
    """Two calls arrive together on a new subject, and both are paused, one of them twice.

    The later one builds again, and wipes what the earlier is about to read.
    Cure: build under a lock and test again inside it; or build in a local, and publish that when it is whole.
    """
    material = material_for(tok)
    most = material.affordable(2.0, most=_FIRST_WRITES, least=6)
    pairs = {tok.writes(a): (a, b) for a, b in reversed(material.pairs_for_each_path()) if tok.keeps_state(a)}
    if not pairs:
        raise NotApplicable("its first calls write no state of a wrapper's")
    for a, b in pairs.values():
        yield Race(a, b, "first-writes", most=most // len(pairs) // (4 if tok.has_weights else 1) or 1)


@scenario("race.streams")
def streams(tok: Subject) -> Iterator[Plan]:
    """Two streams are read in turns, as by a server that answers two requests token by token.

    A generator that keeps its position on `self` gives each the other's. Cure: keep it in a local variable.
    """
    if not (calls := tok.streams()):
        raise NotApplicable("none of its calls returns a stream")
    for call in calls:
        yield from (Turns(call, tok.twin(call), one_thread) for one_thread in (False, True))


@scenario("race.handouts")
def handouts(tok: Subject) -> Iterator[Plan]:
    """Two requests each get an incremental detokenizer or a streamer from it, and use that in turns.

    If both got the same one, their texts mix. Cure: make a new one for each request.
    """
    if not (uses := tok.uses()):
        raise NotApplicable("it hands out nothing that turns ids into text")
    for a, b in uses:
        yield from (Turns(a, b, one_thread) for one_thread in (False, True))


@scenario("race.eviction")
def eviction(tok: Subject) -> Iterator[Plan]:
    """A call that hits a cache is paused at each line, while thousands of new texts or requests go through.

    The entry that it has just found can be gone when it reads or moves it. Cure: a lock, or lru_cache.
    """
    yield from material_for(tok).evictions()


def _deeper(tok: Subject, depth: Literal["within-lines", "two-pauses", "three-threads"]) -> Iterator[Race]:
    material = material_for(tok)
    if not (ways := material.pairs_for_each_path()):
        raise NotApplicable("it has no wrapper code, and one pause is enough for the tokenizer's own")
    for (a, b), most in zip(ways, _DEEP_SCHEDULES, strict=False):
        most = material.affordable(1.0, most, least=3)
        yield Race(a, b, depth, most=most // 12 if tok.has_weights else most)


@scenario("race.within-lines")
def within_lines(tok: Subject) -> Iterator[Plan]:
    """A call is paused inside each of the wrapper's lines: after a call, and around a store.

    One line is not one step. Cure: a lock, or locals.
    """
    yield from _deeper(tok, "within-lines")


@scenario("race.two-pauses")
def two_pauses(tok: Subject) -> Iterator[Plan]:
    """Both calls are paused, each at one of its lines; then one finishes, and then the other.

    A flag that is tested and then set keeps one intruder out, but not two that arrive together.
    Cure: a real lock, or make_thread_safe(tok).
    """
    yield from _deeper(tok, "two-pauses")


@scenario("race.three-threads")
def three_threads(tok: Subject) -> Iterator[Plan]:
    """Two calls are paused, and a third runs whole.

    A small pool that shares a copy when it runs out is right for two callers. Cure: make the third wait.
    """
    yield from _deeper(tok, "three-threads")


def _set_then_call(tok: Subject) -> Iterator[Race]:
    if not tok.setting("truncation_side"):
        raise NotApplicable("it shows no truncation_side to set")
    left, right = (replace(_truncating(tok), settings={"truncation_side": s}) for s in ("left", "right"))
    yield Race(left, right, "wrapper-lines")
    languages = [tok.setting("src_lang"), tok.setting("tgt_lang")]
    if all(languages) and languages[0] != languages[1]:
        one, other = (replace(tok.encoding(tok.text), settings={"src_lang": each}) for each in languages)
        yield Race(one, other, "wrapper-lines")


@scenario("race.lease")
def leases(tok: Subject) -> Iterator[Plan]:
    """Callers set truncation_side or src_lang and then call, each inside a lease.

    What one sets must reach neither another lease nor a plain call.
    """
    for race in _set_then_call(tok):
        a, b = replace(race.a, leased=True), replace(race.b, leased=True)
        yield Race(a, b, "writes")
        yield Race(a, replace(race.a, settings={}), "writes")


@scenario("race.set-then-call", opt_in=True)
def set_then_call(tok: Subject) -> Iterator[Plan]:
    """Each caller sets truncation_side or src_lang on the shared subject, and then calls it.

    Another caller's setting can land in between, whatever guards the single calls.
    Cure: with lease(tok) as own: set and call on own.
    """
    yield from _set_then_call(tok)
