"""What is done to a subject before it crosses a boundary, and what it is asked on the far side."""

from dataclasses import dataclass

from tokstress.scenarios import READ, WRITE, Call, Subject

_SETTINGS = ("padding_side", "truncation_side", "model_max_length", "chat_template", "pad_token_id")


@dataclass(frozen=True)
class Probes:
    first_probes: tuple[Call, ...]
    """For a subject that has not been used."""
    use: tuple[Call, ...]
    changes: tuple[Call, ...]
    probes: tuple[Call, ...]
    plain: Call
    """What a server asks all day."""
    marking: Call
    """A call that leaves a mark, if any does."""


def probes_for(tok: Subject) -> Probes:
    if tok.has_requests:
        return _of_requests(tok)
    if not tok.is_logits_processor:
        return _of_a_tokenizer(tok) if tok.is_tokenizer else _of_an_object(tok)
    # It is sent in the middle of a generation, and the copy must take that up where it stands.
    logits = tok.logits
    first_half, second_half = logits.halves(logits.request())
    others = logits.request(1, steps=3), logits.request(2, steps=3)
    return Probes((logits.request(own=True),), (first_half,), (), (second_half,), *others)


def _of_requests(tok: Subject) -> Probes:
    """One that has a setup is sent before that, and set up on the far side."""
    probes, plain = tuple(tok.requests.answered), tok.requests.plainest[0]
    return Probes(probes, () if tok.requests.has_setup else probes, (), probes, plain, probes[-1])


def _of_an_object(tok: Subject) -> Probes:
    calls = tuple(call for call in tok.calls() if not (tok.has_weights and tok.is_long(call)))
    probes = (*calls, *_on_odd_texts(tok), *(Call(READ, (name,)) for name in tok.own_settings))
    plain = tok.encoding(tok.text)
    marking = next((call for call in reversed(tok.calls()) if tok.writes(call)), tok.twin(calls[0]))
    return Probes(probes, calls, (), probes, plain, marking)


def _on_odd_texts(tok: Subject) -> list[Call]:
    return [tok.encoding(each) for each in tok.odd_texts[:2]]


def _of_a_tokenizer(tok: Subject) -> Probes:
    plain, cut = tok.encoding(tok.text), tok.encoding(tok.other_text, truncation=True, max_length=8)
    offered = tok.calls()
    cut = cut if any(call.options == cut.options for call in offered) else tok.twin(offered[0])
    reads = (Call(READ, (name,)) for name in dict.fromkeys([*_SETTINGS, *tok.own_settings]))
    probes = (
        *offered,
        *_on_odd_texts(tok),
        tok.encoding("a <new-token> and a <new-pad>"),
        Call("__call__", ([tok.text, tok.other_text],), {"padding": True}),
        Call("encode", (tok.text,), {"truncation": True}),
        Call("__len__"),
        *reads,
    )
    changes = (
        Call("add_tokens", (["<new-token>"],)),
        Call("add_special_tokens", ({"pad_token": "<new-pad>"},)),
        *(
            Call(WRITE, (name, "right" if tok.setting(name) == "left" else "left"))
            for name in ("padding_side", "truncation_side")
        ),
        Call(WRITE, ("model_max_length", 12)),
        Call(WRITE, ("chat_template", "{% for message in messages %}[{{ message['content'] }}]{% endfor %}")),
    )
    return Probes(probes, (*offered, cut), () if tok.frozen else changes, probes, plain, cut)
