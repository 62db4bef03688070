"""These scenarios race two calls, which the explorer interleaves line by line."""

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

_PADDED_LENGTH = 160
"""A length in tokens that exceeds the sample text's, so that padding to this length shows."""
_MOST_FIRST_WRITES = 120
"""The most schedules for all the races of `race.first-writes` together."""
_MOST_BRANCHES = 6
"""The most calls to race because they take an unusual branch through the user's wrapper."""
_DEEP_SCHEDULES = (100, 30, 30)
"""The most schedules for each of the first three code paths through the wrapper.

The other schedules of those paths run only if there is a budget to fill.
"""


def _truncating(tok: Subject) -> Call:
    return tok.encoding(tok.text, truncation=True, max_length=8)


@scenario("race.truncation")
def truncation(tok: Subject) -> Iterator[Plan]:
    """One call truncates while another does not truncate, or truncates to another length.

    A fast tokenizer keeps the length on its one backend, so a call can get the other call's length.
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
    """One call pads while another does not pad, pads on the other side, or pads to another multiple.

    A fast tokenizer keeps the padding on its one backend, so a call can get the other call's padding.
    Cure: make_thread_safe(tok).
    """

    def padded(**options: object) -> Call:
        return tok.encoding(tok.text, padding="max_length", max_length=_PADDED_LENGTH, **options)

    yield Race(padded(), tok.encoding(tok.other_text))
    yield Race(padded(padding_side="left"), padded(padding_side="right"), "wrapper-lines")
    yield Race(tok.encoding(tok.text, padding=True, pad_to_multiple_of=64), padded(), "wrapper-lines")


@scenario("race.special-tokens")
def special_tokens(tok: Subject) -> Iterator[Plan]:
    """One call passes split_special_tokens=True while another does not.

    A user's text that spells a control token can then be encoded as that token. Cure: make_thread_safe(tok).
    """
    yield Race(tok.encoding(tok.special_text, split_special_tokens=True), tok.encoding(tok.special_text))


@scenario("race.chat-template")
def chat_template(tok: Subject) -> Iterator[Plan]:
    """apply_chat_template runs beside a call that truncates.

    The prompt can come back truncated. Cure: make_thread_safe(tok).
    """
    yield Race(
        Call("apply_chat_template", ([{"role": "user", "content": tok.other_text}],)), _truncating(tok)
    )


@scenario("race.tokenize")
def tokenize(tok: Subject) -> Iterator[Plan]:
    """tokenize runs beside a call that truncates.

    Its tokens can come back truncated, though it was given no length. Cure: make_thread_safe(tok).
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

    A translation tokenizer switches its language tokens for each, so a call can get the wrong language.
    Cure: make_thread_safe(tok).
    """
    source, target = tok.encoding(tok.text), tok.encoding(text_target=tok.other_text)
    # Most tokenizers treat source and target alike, and then the other races have already covered every line.
    yield Race(source, target, "wrapper-lines" if tok.writes(target) <= tok.writes(source) else "every-line")


@scenario("race.bad-words")
def bad_words(tok: Subject) -> Iterator[Plan]:
    """A list of banned words is encoded, and output is decoded token by token, while prompts are truncated.

    A banned phrase that is truncated by mistake bans the wrong ids. Cure: make_thread_safe(tok).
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

    This finds methods that a wrapper forgot to guard, and shared state that no other scenario expects.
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
    # Locks leave no trace in the state, so each code path through the wrapper meets every other path.
    paths = {tok.wrapper_lines(call): call for call in reversed(plainest.values()) if tok.wrapper_lines(call)}
    for one, other in combinations(paths.values(), 2):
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
    """Return whether this race can be left out, because `writer` writes only what every method writes.

    Such state, like a pool's list of idle copies, is already tested when each method races with itself.
    """
    written_by_all = frozenset.intersection(
        *(tok.writes(c) for c in plainest.values() if c.method != DECODE_STREAM)
    )
    first = next(iter(plainest.values()))
    is_setting = not tok.is_tokenizer or tok.is_long(writer) or tok.is_long(other)
    return not is_setting and tok.writes(writer) <= written_by_all and first not in (writer, other)


@scenario("race.first-use")
def first_use(tok: Subject) -> Iterator[Plan]:
    """Two calls arrive together on a subject that has never been used.

    The second call can see something half built that the first call is still building or caching.
    Cure: build it before the subject is shared, or publish it only when it is whole.
    """
    for call in tok.calls():
        yield Race(call, tok.twin(call), "first-use")
        yield Race(call, call, "first-use")


@scenario("race.first-writes")
def first_writes(tok: Subject) -> Iterator[Plan]:
    """Two calls arrive together on a new subject, and both are paused, one of them twice.

    The later call builds the same state again, and wipes what the earlier call is about to read.
    Cure: build under a lock and test again inside it; or build in a local, and publish that when it is whole.
    """
    material = material_for(tok)
    most = material.affordable(2.0, most=_MOST_FIRST_WRITES, least=6)
    pairs = {tok.writes(a): (a, b) for a, b in reversed(material.pairs_for_each_path()) if tok.keeps_state(a)}
    if not pairs:
        raise NotApplicable("its first calls write no state of a wrapper's")
    most_each = most // len(pairs)
    if tok.has_weights:
        most_each //= 4
    for a, b in pairs.values():
        yield Race(a, b, "first-writes", most=max(1, most_each))


@scenario("race.streams")
def streams(tok: Subject) -> Iterator[Plan]:
    """Two streams are read in turns, as by a server that answers two requests token by token.

    If a generator keeps its position on `self`, each stream moves the other's position.
    Cure: keep the position in a local variable.
    """
    if not (calls := tok.streams()):
        raise NotApplicable("none of its calls returns a stream")
    for call in calls:
        yield from (Turns(call, tok.twin(call), one_thread) for one_thread in (False, True))


@scenario("race.handouts")
def handouts(tok: Subject) -> Iterator[Plan]:
    """Two requests each ask the subject for an incremental detokenizer or a streamer, and use them in turns.

    If both requests get the same object, their texts mix. Cure: make a new object for each request.
    """
    if not (uses := tok.uses()):
        raise NotApplicable("it hands out nothing that turns ids into text")
    for a, b in uses:
        yield from (Turns(a, b, one_thread) for one_thread in (False, True))


@scenario("race.eviction")
def eviction(tok: Subject) -> Iterator[Plan]:
    """A call that hits a cache is paused at each line, while thousands of new texts or requests go through.

    The entry that the call has just found can be evicted before the call reads it.
    Cure: a lock, or lru_cache.
    """
    yield from material_for(tok).evictions()


def _deep_races(
    tok: Subject, depth: Literal["within-lines", "two-pauses", "three-threads"]
) -> Iterator[Race]:
    material = material_for(tok)
    if not (paths := material.pairs_for_each_path()):
        raise NotApplicable("it has no wrapper code, and one pause is enough for the tokenizer's own")
    for (a, b), most in zip(paths, _DEEP_SCHEDULES, strict=False):
        most = material.affordable(1.0, most, least=3)
        yield Race(a, b, depth, most=max(1, most // 12) if tok.has_weights else most)


@scenario("race.within-lines")
def within_lines(tok: Subject) -> Iterator[Plan]:
    """A call is paused inside each of the wrapper's lines: after a call, and around a store.

    A line of Python is not atomic, so another thread can run in the middle of it.
    Cure: a lock, or local variables.
    """
    yield from _deep_races(tok, "within-lines")


@scenario("race.two-pauses")
def two_pauses(tok: Subject) -> Iterator[Plan]:
    """Two calls are each paused at one of their lines, and then they finish one after the other.

    A flag that is tested and then set is no lock: two calls that arrive together can both pass the test.
    Cure: a real lock, or make_thread_safe(tok).
    """
    yield from _deep_races(tok, "two-pauses")


@scenario("race.three-threads")
def three_threads(tok: Subject) -> Iterator[Plan]:
    """Two calls are paused while a third runs from start to end.

    A small pool that shares a copy when it runs out works for two callers, and fails for three.
    Cure: make the third caller wait.
    """
    yield from _deep_races(tok, "three-threads")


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

    A setting that is made inside a lease must affect neither another lease nor a plain call.
    """
    for race in _set_then_call(tok):
        a, b = replace(race.a, leased=True), replace(race.b, leased=True)
        yield Race(a, b, "writes")
        yield Race(a, replace(race.a, settings={}), "writes")


@scenario("race.set-then-call", opt_in=True)
def set_then_call(tok: Subject) -> Iterator[Plan]:
    """Each caller sets truncation_side or src_lang on the shared subject, and then calls it.

    Another caller can change the setting between those two steps, even if each step is thread-safe.
    Cure: with lease(tok) as own: set and call on own.
    """
    yield from _set_then_call(tok)
