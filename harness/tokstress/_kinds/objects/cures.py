"""Adapts a finding to an object that holds a tokenizer: it says where the tokenizer is, and cures that."""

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
    is_its_own = bool(finding.changes) and not is_the_tokenizers and not is_about_a_copy
    summary = finding.summary
    if paths and is_the_tokenizers and not is_about_a_copy:
        summary += f".\nThe tokenizer is {some(paths)}" if len(paths) == 1 else f".\nIt holds {some(paths)}"
    elif any(each.by in ("A", "B") for each in finding.changes):
        summary += f".\nThis state is the {holder.name}'s own, and no tokenizer's"
    return replace(finding, summary=summary, remedy=_cure(finding.remedy, holder, paths, is_its_own))


def _cure(cure: Cure, holder: Profile, paths: list[str], is_its_own: bool) -> Cure:
    """`paths` lead from the holder to its tokenizers. `is_its_own` says that the state is the holder's."""
    if cure == cures.THROUGH_A_WRAPPER:  # its advice speaks of a wrapper
        cure = cures.MAKE_THREAD_SAFE
    if paths:
        # The holder's own state is guarded only if the lock is named, and only a tokenizer in it is leased.
        guard = Guard(holder.name, "lock" if is_its_own else "")
        cure = replace(cure, lease=paths[0]) if cure.lease else cure
    elif holder.holds:
        guard = Guard(remark=f"where it is made: the {holder.name} does not hold it")
    else:
        guard = Guard(instead="hold one lock around each call")
    return replace(cure, guard=guard) if cure.guard else cure
