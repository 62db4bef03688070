"""These scenarios compare a faster or caching tokenizer with the reference that `--against` names."""

from collections.abc import Iterator

from tokstress.scenarios import NotApplicable, Plan, Subject, scenario


@scenario("parity.texts")
def texts(tok: Subject) -> Iterator[Plan]:
    """The subject and its reference encode your texts, odd Unicode, and texts built from the vocabulary.

    A second engine may split, normalise or merge in its own way. Cure: make_thread_safe(tok, "fast").
    """
    for seed in tok.rounds():
        yield from tok.beside_its_reference(seed).texts()


@scenario("parity.options")
def options(tok: Subject) -> Iterator[Plan]:
    """The subject and its reference encode a text with each option, in batches and pairs too, and decode.

    A cache that is keyed by the text alone answers for the wrong options. Cure: key it by all of them.
    """
    yield from tok.beside_its_reference(next(tok.rounds())).options()


@scenario("parity.histories")
def histories(tok: Subject) -> Iterator[Plan]:
    """A text and a chat grow, are edited in the middle, and are cut inside a word or a special token.

    The ids of a text's beginning are not always the beginning of the whole text's ids.
    Cure: reuse cached ids only up to an added token.
    """
    for seed in tok.rounds():
        yield from tok.beside_its_reference(seed).histories()


@scenario("parity.changes")
def changes(tok: Subject) -> Iterator[Plan]:
    """The subject and its reference get a new token, side or template between two rounds of the same calls.

    A cache or an engine that was filled before the change must not outlive it. Cure: drop it at each change.
    """
    comparison = tok.beside_its_reference(next(tok.rounds()))
    if tok.frozen:
        raise NotApplicable("--frozen says that it is never changed")
    yield from comparison.changes()
