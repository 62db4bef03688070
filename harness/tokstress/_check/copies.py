"""Judges what a copy is like: whether its bytes are stable, and whether it is still safe to share."""

from dataclasses import replace

from tokstress._check import findings, races
from tokstress._check.references import References
from tokstress._check.tally import Tally
from tokstress._data.arrivals import Drifted
from tokstress._data.audits import Copied, Drift
from tokstress._data.errors import Inconclusive, Skip, UsageError
from tokstress._data.plans import Interleaving
from tokstress._engine import crossing

_SETTINGS = (".truncation", ".padding")


def drift(references: References, tally: Tally, plan: Drift) -> None:
    seen: Drifted = references.lab.run(crossing.drift, plan)
    if seen.sizes is None:
        tally.skipped[f"it does not survive {plan.transport}"] = None
        return
    tally.count(seen.outcomes)
    tally.other_work["dump"] += 2
    if seen.same:
        return
    root = references.profile.root
    changes = [replace(each, state=root + each.state, by="use") for each in seen.changes]
    left = [each for each in changes if each.state.endswith(_SETTINGS)]
    summary = "Its pickled bytes change with use ({:,} before, {:,} after), so a cache keyed on them misses"
    summary = summary.format(*seen.sizes)
    cure = "leave caches and counters out in __getstate__, or key your cache on something else"
    if left:
        summary += (
            ".\nA call's settings stay on the backend, and travel with the copy to whoever uses that directly"
        )
        cure = f"pickle it before it is used, or:\n{findings.POOL}"
    cause = "settings left behind on the backend" if left else "pickled bytes that drift"
    fields = {
        "summary": summary,
        "where": (),
        "changes": tuple(left or changes)[:3],
        "cure": cure,
        "plan": plan,
    }
    tally.advise(findings.make("drift", [cause], [], **fields))


def race(references: References, tally: Tally, plan: Copied) -> None:
    on_copy = Tally(tally.share_end)
    try:
        with references.lab.of_copy(plan.transport) as lab:
            of_copy = References(lab, references.profile)
            if races.goes_wrong(of_copy, on_copy, plan.races):
                if races.goes_wrong(references, Tally(), plan.races):
                    raise Skip("the original is not thread-safe either")
                races.run(of_copy, on_copy := Tally(), plan.races)
                if not on_copy.findings:
                    raise Inconclusive("the copy went wrong once, and not again")
    except UsageError:
        tally.skipped[f"it does not survive {plan.transport}"] = None
        return
    tally.absorb(on_copy)
    for found in on_copy.findings.values():
        shown = found.plan if isinstance(found.plan, Interleaving) else None
        named = findings.make(
            found.kind, ["a copy that is not thread-safe"], [], summary="", where=(), cure="", plan=None
        )
        cure = f"let __reduce__ and __deepcopy__ give the copy guards of its own, or:\n{findings.POOL}"
        tally.add(replace(found, id=named.id, cause=named.cause, cure=cure, plan=replace(plan, shown=shown)))
