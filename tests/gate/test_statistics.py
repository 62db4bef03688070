"""The decisions on simulated machines. A pair's noise, a process's luck and stolen time are all drawn."""

import math
import random

import pytest

from tokstress._bench.figures import MEMORY, P99, THROUGHPUT, Figure
from tokstress._bench.gate import sequential
from tokstress._bench.gate.judge import Limits, against_live, against_stored
from tokstress._bench.rounds import TURNS
from tokstress._kinds.workloads import Work

FIGURES = 20
ROUNDS = 40


def costs(rng, slowdown, noise, luck=0.03, stolen=0.05):
    def stall():
        return rng.uniform(1.3, 4) if rng.random() < stolen else 1

    drawn = []
    for _ in range(ROUNDS):
        process = rng.gauss(0, luck)
        drawn += [
            slowdown * math.exp(process + rng.gauss(0, noise)) * stall() / stall() for _ in range(TURNS)
        ]
    return drawn


def verdicts(runs, slowdowns, noise, **machine):
    """Of whole gates, each of which judges one figure for each slowdown."""
    rng, found = random.Random(0), []
    for _ in range(runs):
        each = {
            sequential.decide(costs(rng, slow, noise, **machine), 1.1, 1.1, FIGURES) for slow in slowdowns
        }
        found.append(next(verdict for verdict in ("fail", "inconclusive", "pass") if verdict in each))
    return found


@pytest.mark.parametrize("noise", [0.03, 0.1, 0.4])
def test_identical_code_does_not_fail_however_noisy_the_machine(noise):
    assert verdicts(200, [1] * FIGURES, noise, luck=0.05, stolen=0.2).count("fail") == 0


def test_identical_code_passes_outright_on_a_fair_machine():
    assert verdicts(100, [1] * FIGURES, 0.05).count("pass") >= 98


@pytest.mark.parametrize("noise", [0.03, 0.1, 0.15])
def test_a_quarter_more_time_in_one_workload_of_twenty_is_caught(noise):
    found = verdicts(100, [1.25] + [1] * (FIGURES - 1), noise)
    assert found.count("fail") >= 95
    assert "pass" not in found


@pytest.mark.full
def test_twenty_figures_at_the_limit_share_one_risk_of_a_false_alarm():
    assert verdicts(500, [1.1] * FIGURES, 0.1, luck=0).count("fail") <= 500 * sequential.FALSE_ALARM


def test_a_figure_at_the_limit_seldom_passes_though_it_is_looked_at_after_every_pair():
    assert verdicts(3000, [1.1], 0.1, luck=0).count("pass") <= 3000 * sequential.FALSE_PASS


def test_no_verdict_rests_on_fewer_than_three_processes_and_a_clear_one_needs_at_most_five():
    for cost, verdict in ((1.0, "pass"), (9.0, "fail")):
        assert sequential.decide([cost] * 2 * TURNS, 1.1, 1.1, 1) == "inconclusive"
        assert sequential.decide([cost] * 5 * TURNS, 1.1, 1.1, FIGURES) == verdict


@pytest.mark.parametrize(("growth", "unwanted", "wanted"), [(0, "fail", "pass"), (40, "pass", "fail")])
def test_memory_is_judged_rightly_from_noisy_readings(growth, unwanted, wanted):
    rng, figure, found = random.Random(0), Figure(MEMORY, Work("load")), []
    for _ in range(500):
        ours, theirs = ({figure: [rng.gauss(100 + more, 3) for _ in range(ROUNDS)]} for more in (growth, 0))
        found += [each.verdict for each in against_live(ours, theirs, Limits())]
    assert (found.count(unwanted), found.count(wanted)) == (0, 500)


def test_a_pool_that_makes_more_or_fewer_copies_by_luck_seldom_fails():
    rng, figure, failed = random.Random(0), Figure(MEMORY, Work("load")), 0
    for _ in range(1000):
        ours, theirs = ({figure: [25 * rng.choice([4, 5]) for _ in range(ROUNDS)]} for _ in range(2))
        failed += against_live(ours, theirs, Limits())[0].verdict == "fail"
    assert failed <= 1000 * sequential.FALSE_ALARM


def test_a_small_subject_may_grow_by_a_few_pages():
    figure = Figure(MEMORY, Work("load"))
    assert [against_live({figure: [mib] * 4}, {figure: [2] * 4}, Limits())[0].verdict for mib in (5, 7)] == [
        "pass",
        "fail",
    ]


def judged_crowd(rng, slowdown, pairs):
    figure = Figure(THROUGHPUT, Work("short prompt", workers=8))
    rates = [1 / each for each in costs(rng, slowdown, 0.2)[:pairs]]
    return against_live({figure: rates}, {figure: [1.0] * pairs}, Limits())[0]


def test_several_workers_pass_soon_on_a_noisy_machine_and_never_behind_a_lock():
    rng = random.Random(0)
    assert sum(judged_crowd(rng, 1.0, 30).verdict == "pass" for _ in range(200)) > 160
    assert not any(judged_crowd(rng, 1.8, n).verdict == "pass" for _ in range(200) for n in (9, 12, 30))


def test_what_is_ruled_out_is_seldom_below_the_true_cost_and_needs_enough_turns():
    rng = random.Random(0)
    bounds = [sequential.ruled_out(costs(rng, 1.2, 0.1, luck=0)[:15]) for _ in range(1000)]
    assert sum(each < 1.2 for each in bounds) <= 1000 * sequential.FALSE_PASS
    assert sorted(bounds)[500] < 1.45
    assert sequential.ruled_out([1.0] * 3) is None


def test_a_tail_is_shown_and_not_judged():
    figure = Figure(P99, Work("short prompt"))
    assert against_live({figure: [9.0] * 30}, {figure: [1.0] * 30}, Limits())[0].verdict == "advisory"


@pytest.mark.parametrize(
    ("slower", "drift", "workers", "verdict"),
    [
        (1.0, [1.0, 1.0], 1, "pass"),
        (2.0, [1.0, 1.0], 1, "fail"),
        (1.3, [1.0, 1.0], 1, "fail"),
        (1.15, [1.0, 1.0], 1, "inconclusive"),  # two runs of the same code can be this far apart
        (1.7, [1.7, 1.7], 1, "pass"),  # the machine is slower, and that is all
        (2.1, [1.7, 1.7], 1, "inconclusive"),  # a machine that has changed so much is no sure measure
        (4.0, [1.7, 1.7], 1, "fail"),
        (1.0, [0.7, 0.7], 1, "fail"),  # the machine is faster, and the subject is not
        (2.0, [1.0, 2.0], 8, "inconclusive"),  # something else has taken a core
        (2.0, [1.0, 2.0], 1, "fail"),
        (9.0, None, 1, "advisory"),
    ],
)
def test_a_stored_figure_decides_only_what_drift_cannot_explain(slower, drift, workers, verdict):
    figure = Figure(THROUGHPUT, Work("short prompt", workers=workers))
    [judged] = against_stored({figure: [100 / slower] * 21}, {figure: [99, 100, 101]}, Limits(), drift)
    assert judged.verdict == verdict


def test_a_lone_worker_that_uses_several_cores_is_not_blamed_for_a_lost_one():
    figure = Figure(THROUGHPUT, work := Work("batch"))
    sides = {figure: [100 / 1.6] * 21}, {figure: [100]}, Limits()
    verdicts = [against_stored(*sides, drift, {work})[0].verdict for drift in ([1.0, 1.6], [1.0, 1.0])]
    assert verdicts == ["inconclusive", "fail"]
