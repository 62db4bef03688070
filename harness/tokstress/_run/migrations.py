"""The ids that release 6d0ed37 gave to faults that are now told better. Waivers and baselines hold them.

Where it saw no state, it named the line at which a call was paused, or the records of its own pool. Such an
id stands only for a fault whose state that release could not see, so it hides nothing that it did not then.
"""

import re
from collections.abc import Iterator
from itertools import combinations

from tokstress._core.report import Finding
from tokstress._plans import findings
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.serial import Serial
from tokstress._tracing.state import FILE

_POOL_RECORDS = {
    "Pool.was_called": "side_by_side",
    "Bounded._made": "_made_now",
    **dict.fromkeys(("Bounded._idle", "Queue.queue", "Queue.unfinished_tasks"), "give"),
}
"""Each with the function that wrote it last. `take` may have written it too."""
_POOL_FUNCTIONS = ("_slot", "take", "give", "attempt", "_publish", "side_by_side")
_WARNED = "tokenizer.deprecation_warnings", "_eventual_warn_about_too_long_sequence"
_PRIVATE_SLOT = re.compile(r"\w+\._[^\W_]\w*__\w+")


def of(finding: Finding) -> set[str]:
    plan = finding.plan
    if not (isinstance(plan, Interleaving | Serial) and finding.deterministic and finding.expected):
        return set()
    named = findings.left_over if isinstance(plan, Serial) else str
    return {
        findings.make(finding.kind, map(named, states), functions).id
        for states, functions in _causes(finding, plan)
    }


def _causes(finding: Finding, plan: Interleaving | Serial) -> Iterator[tuple[list[str], list[str]]]:
    """The states and the functions that it may have blamed."""
    states = [each.state for each in finding.changes]
    if states:
        yield [*states, _WARNED[0]], [*findings.writers(finding.changes), _WARNED[1]]
    if any(call.settings for call in plan.calls):
        yield from ((states, [function]) for function in _POOL_FUNCTIONS)
        return
    seen = [each for each in states if each != FILE and not _PRIVATE_SLOT.fullmatch(each)]
    if all(each.startswith("tokenizer.") for each in seen):  # it saw no tokenizer inside a pool
        for size in (1, 2, 3):
            for records in combinations(_POOL_RECORDS, size):
                writers = [_POOL_RECORDS[each] for each in records]
                yield from (([*records], writers), ([*records], [*writers, "take"]))
    if seen:
        return
    if isinstance(plan, Serial):
        yield ["unseen state"], []
    else:
        paused = [plan.calls[-1].method, *(e.pause.place.function for e in plan.schedules if e.pause)]
        yield from (([], [function]) for function in (*paused, *_POOL_FUNCTIONS))
