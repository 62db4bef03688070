"""Whole gates, whose turns take a set time: what a waiver covers, and what a failure leaves open."""

import re
from pathlib import Path

import pytest

from tokstress._bench import timing
from tokstress._bench.readings import YARDSTICKS, Sizes, Turn
from tokstress._bench.rounds import TURNS, Halted, Rounds
from tokstress._core.history import Breakdown
from tokstress._kinds.tokenizers.timing import DECODE, SHORT
from tokstress._kinds.workloads import Work

# The ids are those that released versions print.
SLOWDOWN, GROWTH = "200119fb", "8297fa1d"


def waive(finding, more=""):
    text = (
        f'[[tool.tokstress.waivers]]\nfinding = "{finding}"\nreason = "meant"\nexpires = 2999-01-01\n{more}\n'
    )
    with open("pyproject.toml", "a") as file:
        file.write(text)


@pytest.fixture
def costing(gate, only, subject, monkeypatch):
    """A strict gate, on a candidate with these costs. A list is gone through turn by turn."""
    only(Work(SHORT), Work(DECODE))
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 12)
    monkeypatch.setattr(timing, "_PATIENCE", 0)

    def costing(short=1.0, decode=1.0, memory=1.0, pickled=1.0, baseline=None, crash_after=None, **options):
        def play(self, choose, end):
            wanted = choose()
            if self.played == crash_after:
                raise Halted(0, Work(SHORT), Breakdown("crash", "crashed"))
            for side, log in enumerate(self.logs):
                for work, cost in (
                    {Work(SHORT): short, Work(DECODE): decode} | dict.fromkeys(YARDSTICKS, 1)
                ).items():
                    costs = [1] if side else cost if isinstance(cost, list) else [cost]
                    for _ in range(TURNS if work in wanted else 0):
                        turns = log.turns.setdefault(work, [])
                        seconds = 0.01 * costs[len(turns) % len(costs)]
                        turns.append(Turn(seconds, [seconds], 1, seconds))
                if self.load in wanted:
                    log.sizes.append(Sizes(*(int(2**27 * (1 if side else e)) for e in (memory, pickled))))
            self.played += 1

        monkeypatch.setattr(Rounds, "play", play)
        sides = ("--candidate", subject("costs:Pooled"), "--baseline", baseline or subject("costs:Pooled"))
        return gate(
            *sides, "--strict", "--markdown", "out.md", scenarios=["api.results"], slowdown=10, **options
        )

    return costing


def paste(done):
    Path("pyproject.toml").write_text(re.search(r"\[\[tool.*?\n\n", done.output, re.DOTALL)[0])


@pytest.mark.full(but=1)
def test_the_printed_waiver_covers_that_slowdown_and_no_other(costing):
    paste(costing(short=1.3))
    same = costing(short=1.3)
    assert (same.status, "unused" in same.output) == (0, False), same.output
    assert same.figures["throughput", SHORT, 1]["waived_up_to"] == 1.7
    assert "Passed, with 1 fault waived" in Path("out.md").read_text()
    worse = costing(short=26)
    assert (worse.status, "unused" in worse.output) == (1, False)
    assert "The waiver covers 'short prompt' up to 1.70x" in worse.output
    elsewhere = costing(short=1.3, decode=1.3)
    assert (elsewhere.status, "The waiver covers 'decode' not at all" in elsewhere.output) == (1, True)


@pytest.mark.full
def test_the_printed_waiver_covers_that_growth_and_no_other(costing):
    paste(costing(memory=1.3))
    costs = ({"memory": 1.3}, {"memory": 26}, {"memory": 1.3, "pickled": 1.3}, {"memory": 1.3, "short": 1.3})
    assert [costing(**each).status for each in costs] == [0, 1, 1, 1]


@pytest.mark.parametrize(("finding", "figure"), [(SLOWDOWN, "short"), (GROWTH, "memory")])
@pytest.mark.full(but=1)
def test_a_waiver_with_no_ratio_holds_up_to_twice_the_limit(costing, finding, figure):
    waive(finding)
    assert costing(**{figure: 2.1}).status == 0
    done = costing(**{figure: 2.3})
    assert done.status == 1
    assert "up to 2.20x.\n  A waiver with no `up-to` holds up to 2 times the limit" in done.output


def test_timing_goes_on_past_a_waived_slowdown_to_one_that_takes_longer_to_show(costing):
    waive(SLOWDOWN, 'up-to."short*" = 1.5')
    done = costing(short=1.3, decode=[26, 1, 26, 26, 26])
    assert (done.status, done.figures["throughput", DECODE, 1]["verdict"]) == (1, "fail")


def test_a_waiver_earns_no_pass_for_a_figure_that_is_undecided(costing):
    waive(SLOWDOWN, "up-to = 1.5")
    done = costing(short=1.3, decode=[26, 1])
    assert (done.status, len(done.results["gate.speed"]["waived"])) == (3, 1)


@pytest.mark.full
def test_several_waivers_add_up_and_one_that_is_not_needed_is_noted(costing):
    waive(SLOWDOWN, 'up-to."short prompt" = 1.5')
    waive(SLOWDOWN, "up-to.decode = 4")
    assert [costing(short=short, decode=3).status for short in (1.3, 3)] == [0, 1]
    assert f"the waiver of {SLOWDOWN} is unused" in costing().output


def test_a_waiver_is_bounded_against_a_stored_report_too(costing):
    costing(out="old.json")
    waive(SLOWDOWN)
    assert [costing(short=short, baseline="old.json").status for short in (1.5, 26)] == [0, 1]


def test_a_waived_crash_does_not_hide_a_slowdown_that_was_found_before_it(costing):
    costing(out="old.json")
    [crash] = costing(baseline="old.json", crash_after=6).results["gate.speed"]["findings"]
    waive(crash["id"], 'scenarios = ["gate.speed"]')
    done = costing(short=26, baseline="old.json", crash_after=6)
    assert (done.status, [each["id"] for each in done.results["gate.speed"]["findings"]]) == (1, [SLOWDOWN])


def test_a_gate_that_stops_at_its_first_failure_says_so_and_is_unsure_of_nothing(costing):
    done = costing(short=[10, 1, 10, 10], memory=2)
    assert (done.status, done.figures["throughput", SHORT, 1]["stopped"]) == (1, True)
    assert re.search(r"\nSTOPPED +short prompt .* 10\.00x", done.output)
    for text in (done.output, Path("out.md").read_text()):
        assert "timing stopped at the first failure" in text
        assert not re.search("unsure|inconclusive", text, re.IGNORECASE)
