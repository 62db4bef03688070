"""These scenarios check that a wrapper behaves like the tokenizer that it wraps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tokstress.scenarios import (
    EDIT,
    READ,
    RELOAD,
    VIA_PROCESSOR,
    WRITE,
    Arguments,
    BothOrders,
    Call,
    Contest,
    Interrupt,
    Mirror,
    NotApplicable,
    Plan,
    Race,
    Reuse,
    Serial,
    Step,
    Subject,
    scenario,
)
from tokstress_scenarios.by_kind import material_for

_ENDINGS = ("fine cafe", "fine caf\u00e9", "fine cafe\u0301", "fine caf\u00e8", "\ufb01ne cafe", "fine cafe!")
"""These endings differ only in accents, Unicode form or punctuation, which a cache's key may lose."""
_TEMPLATE = "{% for message in messages %}[{{ message['content'] }}]{% endfor %}"


@scenario("api.agreement")
def agreement(tok: Subject) -> Iterator[Plan]:
    """Every public name of the wrapped tokenizer is on the wrapper, and every call gives the same answer.

    This applies only to a wrapper that claims to be a drop-in: one that passes isinstance, or a --strategy.
    Whether each method is thread-safe is checked by race.discovered. Cure: make_thread_safe(tok).
    """
    reads = [Call(READ, (name,)) for name in tok.public_names]
    getters = [Call(name) for name in ("__len__", "get_vocab", "get_added_vocab", "get_chat_template")]
    calls = (*reads, *getters, *tok.candidates()) if tok.is_tokenizer else tok.calls()
    yield Mirror(tuple(map(Step, calls)))


def _require_changes(tok: Subject) -> None:
    tok.require_tokenizer()
    if tok.frozen:
        raise NotApplicable("--frozen says that the tokenizer is never changed")


@scenario("api.changes")
def changes(tok: Subject) -> Iterator[Plan]:
    """Tokens are added and settings changed, between calls from several threads.

    The change may never reach a pool's copies, or a cache. Every later call must see the change, unless the
    subject refused it by raising.
    Cure: make_thread_safe(tok) and with_cache(tok); or --frozen, if you make no changes.
    """
    _require_changes(tok)
    with_new_tokens = Call("encode", ("a <new-token> and a <new-pad>",))
    padded = Call("__call__", ([tok.text, tok.other_text],), {"padding": True})
    cut = Call("encode", (tok.text,), {"truncation": True, "max_length": 8})
    capped = Call("encode", (tok.text,), {"truncation": True})
    chat = Call("apply_chat_template", ([{"role": "user", "content": tok.other_text}],))
    sizes = [Call("__len__"), Call("get_vocab"), Call(READ, ("vocab",)), Call("get_added_vocab")]
    special = [Call(READ, (name,)) for name in ("all_special_ids", "all_special_tokens", "pad_token_id")]
    other_side = {"left": "right"}
    shown_by = {
        Call("add_tokens", (["<new-token>"],)): [with_new_tokens, *sizes],
        Call("add_special_tokens", ({"pad_token": "<new-pad>"},)): [with_new_tokens, padded, *special],
        Call(WRITE, ("padding_side", other_side.get(tok.setting("padding_side") or "", "left"))): [padded],
        Call(WRITE, ("truncation_side", other_side.get(tok.setting("truncation_side") or "", "left"))): [cut],
        Call(WRITE, ("model_max_length", 12)): [capped, Call(READ, ("model_max_length",))],
        Call(WRITE, ("chat_template", _TEMPLATE)): [chat],
    }
    steps: list[Step] = []
    for change, probes in shown_by.items():
        # The first change is made while calls are under way, because a pool may update only its idle copies.
        steps += [Step(change, is_change=True, crowded=not steps), *(Step(probe) for probe in probes)]
        steps += [Step(probes[0], thread=1), Step(probes[0], thread=2, crowded=len(steps) < 20)]
    yield Mirror(tuple(steps))
    quick = [probe for probes in shown_by.values() for probe in probes if probe not in sizes[1:3]]
    undo = [Call(WRITE, (name, "right")) for name in ("padding_side", "truncation_side")]
    failing = Call("add_special_tokens", ({"no_such_token": "<x>"},))
    for seed in tok.rounds():
        for script in tok.scripts([*shown_by, *undo, failing], list(dict.fromkeys(quick)), seed):
            yield Mirror(script)


@scenario("api.edits")
def edits(tok: Subject) -> Iterator[Plan]:
    """One of the subject's lists, or its backend, is edited in place: tok.model_input_names.append(...).

    No setter runs, so the edit never reaches a pool's copies. Cure: make_thread_safe(tok); or --frozen.
    """
    _require_changes(tok)
    plain, with_new_tokens = Call("__call__", (tok.text,)), Call("encode", ("a <new-token>",))
    for path, argument, probe in (
        ("model_input_names.append", "token_type_ids", plain),
        ("model_input_names.remove", "attention_mask", plain),
        ("backend_tokenizer.add_tokens", ["<new-token>"], with_new_tokens),
    ):
        after = (Step(probe), Step(probe, thread=1), Step(probe, thread=2, crowded=True))
        yield Mirror((Step(Call(EDIT, (path, argument)), is_change=True), *after))


@scenario("api.getters")
def getters(tok: Subject) -> Iterator[Plan]:
    """A method that needs no argument and returns something is called with each of its flags flipped.

    Such a method looks like a getter, but may store the flag and so change what every later call returns.
    Cure: let the flag last for one call only.
    """
    plans = list(map(Serial, tok.flipped_getters()))
    if not plans:
        raise NotApplicable("it has no getter with a flag")
    yield from plans


@scenario("api.interrupts")
def interrupts(tok: Subject) -> Iterator[Plan]:
    """KeyboardInterrupt is raised in the middle of a call, as by Ctrl-C in a notebook or by a timeout signal.

    A pool's copy may then never be given back, a lock may stay held, or a setting may stay behind.
    Cure: clean up in a `finally` or `with` block.
    """
    calls = [call for call in tok.calls() if not tok.is_coroutine(call) and not tok.is_long(call)]
    if not calls:
        raise NotApplicable("its methods are coroutines, which asyncio.cancel covers")
    paths = {(tok.wrapper_lines(call), tok.writes(call)): call for call in reversed(calls)}
    for call in reversed(paths.values()):
        probes = tuple(dict.fromkeys([*calls[:2], call] if tok.has_weights else calls))
        yield from (Interrupt(call, probes, point) for point in ("entry", "core"))
        if tok.has_weights:
            yield Interrupt(call, probes, "model")


@scenario("api.racing-changes")
def racing_changes(tok: Subject) -> Iterator[Plan]:
    """A change and a call, or two changes, are interleaved at the wrapper's lines.

    One change can undo another, and a slow reader can put the old answer back into a cache. The result must
    match some serial order of the two. Cure: make_thread_safe(tok) and with_cache(tok); or --frozen.
    """
    _require_changes(tok)
    add, add_other = (Call("add_tokens", ([token],)) for token in ("<new-token>", "<new-word>"))
    with_new_tokens, size = tok.encoding("a <new-token> and a <new-word>"), Call("__len__")
    side = Call(READ, ("padding_side",))
    flip_side = Call(WRITE, ("padding_side", "right" if tok.setting("padding_side") == "left" else "left"))
    yield Contest(add, add_other, "both", (with_new_tokens,))
    yield Contest(add, with_new_tokens, "a", (with_new_tokens,))
    yield Contest(with_new_tokens, add, "b", (with_new_tokens,), most=48)
    yield Contest(size, add, "b", (size,))
    yield Contest(Call("get_vocab"), add, "b", (Call("get_vocab"),), most=9)
    yield Contest(flip_side, side, "a", (side,))
    yield Contest(side, flip_side, "b", (side,), before=(Call(READ, ("truncation_side",)),), most=48)


@scenario("api.results")
def results(tok: Subject) -> Iterator[Plan]:
    """A caller edits its result in place, as with ids.append(eos), and the same call is made again.

    A cache that hands out its own list then gives the next caller the edit. That is an advisory, unless this
    scenario is chosen by id. Cure: hand out copies, as with_cache(tok) does.
    """
    yield Reuse((*tok.calls(), Call("get_vocab"), Call(READ, ("all_special_ids",))))


@scenario("api.arguments")
def arguments(tok: Subject) -> Iterator[Plan]:
    """A caller keeps what it passed, such as the messages of a chat, and passes the same objects again.

    A call that edits them changes every later prompt. A logits processor may edit its scores, but not its
    ids. Cure: edit a deep copy.
    """
    yield Arguments(material_for(tok).calls_whose_arguments_are_kept())


@scenario("api.cache-keys")
def cache_keys(tok: Subject) -> Iterator[Plan]:
    """Inputs that differ only in case, spaces, accents, order or one part of a long text follow each other.

    A cache whose key is normalised, truncated or summed answers one input with the result of another.
    Cure: key the cache by every argument, whole and as it was given.
    """
    plainest = {call.method: call for call in reversed(tok.calls())}
    calls = [each for call in reversed(plainest.values()) for each in _near_twins(tok, call)]
    yield BothOrders(tuple(dict.fromkeys(calls)))


def _near_twins(tok: Subject, call: Call) -> Iterator[Call]:
    """Yield the call on inputs that differ so little that a careless cache might confuse them."""
    text, long = tok.text, " ".join([tok.text] * (2 if tok.has_weights else 16))
    texts = [text, text.lower(), f" {text}", f"{text} ", f"{text}\n", text.replace(" ", "  ", 1)]
    texts += [" ".join(reversed(text.split())), *(f"{text} {end}" for end in _ENDINGS)]
    texts += [each for n in "17" for each in (f"{n} {long}", f"{long} {n} {long}", f"{long} {n}")]
    yield from (tok.with_text(call, each) for each in texts)
    first, user = next(iter(call.args), None), {"role": "user", "content": text}
    ids = tok.ids
    others: list[Any] = []
    if first == [user]:
        others = [[{**user, "role": "system"}]]
        others += [[{"role": "system", "content": each}, user] for each in (text, tok.other_text)]
    elif ids and first == ids:
        others = [ids[::-1], *(each for n in ids[1:3] for each in ([n, *ids * 4], [*ids * 4, n]))]
    yield from (replace(call, args=(each, *call.args[1:]), may_raise=True) for each in others)


@scenario("api.save")
def save(tok: Subject) -> Iterator[Plan]:
    """What save_pretrained writes must load again, as the same class and with the same ids.

    A wrapper that replaces the tokenizer's class may save a class name that cannot be loaded.
    Cure: make_thread_safe(tok).
    """
    tok.require_tokenizer()
    yield Mirror((Step(Call(RELOAD, (tok.special_text + tok.text,))),))


@scenario("api.processor")
def processor(tok: Subject) -> Iterator[Plan]:
    """The tokenizer is used through a processor, as multimodal models use it.

    A processor refuses a wrapper that is not an instance of a tokenizer class. A processor that still holds
    the original tokenizer still has its races. Cure: processor = make_thread_safe(processor).
    """
    tok.require_tokenizer()
    cut = {"truncation": True, "max_length": 8}
    if tok.is_processor:
        yield Race(tok.encoding(tok.text, **cut), tok.encoding(tok.text), "wrapper-lines")
        yield Race(tok.encoding(tok.text), Call("encode", (tok.text,), cut), "wrapper-lines")
    else:
        yield Mirror(tuple(Step(Call(VIA_PROCESSOR, (tok.text,), options)) for options in (cut, {})))
