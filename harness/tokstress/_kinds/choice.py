"""Finds out a subject's kind. Its signature says which kinds to try first, and calling it decides."""

from functools import cache

from tokstress._core import kinds
from tokstress._core.settings import Settings
from tokstress._kinds.offer import Checks, Fit, Offer, WrongKind
from tokstress._kinds.workloads import Workloads
from tokstress._plans.references import References
from tokstress._processes.lab import Lab


@cache
def all_checks() -> tuple[Checks, ...]:
    return tuple(kinds.declared("checks", "CHECKS"))


def offer_of(references: References, settings: Settings) -> Offer:
    """Return the offer of the first kind that accepts the subject.

    This raises `Fault` if the subject hangs or crashes as soon as it is called.
    """
    claimed = references.profile
    fits = [(each.fit(references.lab.recipe, claimed, settings), each) for each in all_checks()]
    refusals: dict[type[WrongKind], WrongKind] = {}
    for fit, checks in sorted(fits, key=lambda each: each[0]):
        if fit == Fit.NOT_AT_ALL:
            break
        references.profile = claimed
        try:
            return checks.offer(references, settings, tuple(refusals.values()))
        except WrongKind as refusal:
            refusals[type(refusal)] = refusal  # a later refusal of the same class replaces the earlier one
        if fit == Fit.SURE:
            break
    raise next(iter(refusals.values()))


def workloads_for(offer: Offer, lab: Lab, text: str) -> Workloads:
    checks = next(each for each in all_checks() if each.offer is type(offer))
    return checks.workloads(offer, lab, text)
