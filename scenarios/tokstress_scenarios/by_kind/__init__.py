"""The calls that a general scenario makes on each kind of subject. Each kind has a module here."""

from tokstress.scenarios import Subject
from tokstress_scenarios.by_kind.logits import ForLogits
from tokstress_scenarios.by_kind.material import Material
from tokstress_scenarios.by_kind.objects import ForObjects
from tokstress_scenarios.by_kind.requests import ForRequests
from tokstress_scenarios.by_kind.tokenizers import ForTokenizers


def material_for(tok: Subject) -> Material:
    """Return what suits this subject. For a kind that has no module here, the scenario is skipped."""
    if tok.has_requests:
        return ForRequests(tok)
    if tok.is_logits_processor:
        return ForLogits(tok)
    return ForTokenizers(tok) if tok.is_tokenizer else ForObjects(tok)
