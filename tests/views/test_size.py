"""The Markdown fits a comment on a pull request, whatever the reports hold."""

import re
from dataclasses import replace

import pytest

from tokstress._core.report import Waived
from tokstress._core.subject import Recipe

COMMENT = 65_536
LONG = "😀`|<b>" * 200


def faults(make, number, **fields):
    return tuple(make.finding(f"cause {n}", **fields) for n in range(number))


FLOODS = {
    "faults": lambda make: [make.report(make.result("fail", findings=faults(make, 900, summary=LONG)))],
    "subjects": lambda make: [
        make.report(make.result("pass"), target=f"{n}{LONG}", notes=(f"note of {n}",)) for n in range(200)
    ],
    "notes": lambda make: [make.report(make.result("fail"), notes=(LONG,) * 900)],
    "scenarios that did not pass": lambda make: [make.report(*[make.result("error", reason=LONG)] * 900)],
    "advisories": lambda make: [make.report(make.result("pass", advisories=faults(make, 900)))],
    "waived faults": lambda make: [
        make.report(
            make.result(
                "pass", waived=[Waived(finding=f, reason=LONG, expires=LONG) for f in faults(make, 90)]
            )
        )
    ],
    "rows of tables": lambda make: [make.report(measurements=[make.figure(workload=LONG)] * 900)],
}


@pytest.mark.parametrize("kinds", [*([kind] for kind in FLOODS), list(FLOODS)], ids=[*FLOODS, "all"])
def test_a_flood_is_cut_and_counted_and_leaves_the_verdict_and_a_fault(kinds, make, draw, as_on_github):
    first = make.report(make.result("fail"), target="the broken one")
    floods = [each for kind in kinds for each in FLOODS[kind](make)]
    apart = (replace(each, subject=Recipe(f"{n}{each.subject}", "module")) for n, each in enumerate(floods))
    summary = draw("markdown", first, *apart)
    assert len(summary.encode()) <= COMMENT
    assert summary.startswith("## ❌ tokstress: Failed")
    assert "- **FAIL** the broken one" in summary
    assert "Cure:   a pool" in summary
    shown = as_on_github(summary)
    assert "b" not in shown.tags
    assert summary.count("<details>") == summary.count("</details>")
    assert shown.tags[-2:] == ["p", "strong"]
    assert [kind for kind in kinds if f"of the {kind}" not in shown.texts[-2]] == []


def test_each_fault_is_shown_or_counted_and_the_room_is_used(make, draw):
    summary = draw("markdown", *FLOODS["faults"](make))
    [left_out] = re.findall(r"(\d+) of the faults", summary)
    assert summary.count("### FAIL") + int(left_out) == 900
    assert len(summary.encode()) > 0.9 * COMMENT


def test_a_note_is_left_out_with_its_subject(make, draw):
    summary = draw("markdown", *FLOODS["subjects"](make))
    assert re.findall(r"Note: note of (\d+)", summary) == re.findall(r"\*\*PASS\*\* `+ ?(\d+)", summary)


def test_one_vast_fault_keeps_its_start_and_its_cure(make, draw):
    vast = make.finding(summary="語" * 200_000, stacks=(("😀" * 500,) * 8,) * 100)
    met = [make.result("fail", f"{n}{LONG}", findings=(vast,)) for n in range(100)]
    summary = draw("markdown", make.report(*met, notes=(LONG,) * 900))
    assert len(summary.encode()) <= COMMENT
    assert re.search(
        r"語語.*lines left out.*Cure:   a pool.*Also shows in: .* and \d+ more", summary, re.DOTALL
    )


def test_an_ordinary_report_loses_nothing(make, draw):
    assert "The rest is left out" not in draw(
        "markdown", make.reference("gpt2"), make.reference("gpt2-compare")
    )
