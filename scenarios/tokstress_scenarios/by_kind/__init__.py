"""This package chooses the calls that a general scenario makes. Each kind of subject has a module here."""

from tokstress.scenarios import Subject
from tokstress_scenarios.by_kind.logits import ForLogits
from tokstress_scenarios.by_kind.material import Material
from tokstress_scenarios.by_kind.objects import ForObjects
from tokstress_scenarios.by_kind.requests import ForRequests
from tokstress_scenarios.by_kind.tokenizers import ForTokenizers


def material_for(tok: Subject) -> Material:
    """Return the calls and plans that suit this kind of subject.

    For a kind that has no module here, the scenario is skipped.
    """
    if tok.has_requests:
        return ForRequests(tok)
    if tok.is_logits_processor:
        return ForLogits(tok)
    return ForTokenizers(tok) if tok.is_tokenizer else ForObjects(tok)
