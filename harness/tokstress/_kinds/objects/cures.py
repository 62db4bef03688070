"""Adapts a finding's summary and cure to an object that holds a tokenizer."""

from dataclasses import replace

from tokstress._core.cures import Cure, Guard
from tokstress._core.report import Finding
from tokstress._core.subject import Profile
from tokstress._core.wording import some
from tokstress._plans import cures


def for_a_holder(finding: Finding, holder: Profile) -> Finding:
    paths = [holder.name + each for each in holder.holds if each]
    is_about_a_copy = finding.kind in ("unpicklable", "drift") or any(
        each.by == "the round trip" for each in finding.changes
    )
    is_the_tokenizers = any(each.state.startswith(("backend.", "tokenizer.")) for each in finding.changes)
    is_holders_state = bool(finding.changes) and not is_the_tokenizers and not is_about_a_copy
    summary = finding.summary
    if paths and is_the_tokenizers and not is_about_a_copy:
        summary += f".\nThe tokenizer is {some(paths)}" if len(paths) == 1 else f".\nIt holds {some(paths)}"
    elif any(each.by in ("A", "B") for each in finding.changes):
        summary += f".\nThis state is the {holder.name}'s own, and no tokenizer's"
    return replace(finding, summary=summary, remedy=_cure(finding.remedy, holder, paths, is_holders_state))


def _cure(cure: Cure, holder: Profile, paths: list[str], is_holders_state: bool) -> Cure:
    """Adapt a cure to the holder. `paths` are the expressions that lead from the holder to its tokenizers."""
    if cure == cures.THROUGH_A_WRAPPER:  # its advice speaks of a wrapper
        cure = cures.MAKE_THREAD_SAFE
    if paths:
        # Only the "lock" strategy guards the holder's own state, and only a tokenizer can be leased.
        guard = Guard(holder.name, "lock" if is_holders_state else "")
        cure = replace(cure, lease=paths[0]) if cure.lease else cure
    elif holder.holds:
        guard = Guard(remark=f"where it is made: the {holder.name} does not hold it")
    else:
        guard = Guard(instead="hold one lock around each call")
    return replace(cure, guard=guard) if cure.guard else cure
