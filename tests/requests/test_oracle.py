"""The oracle for programs needs no threads."""

import pytest

from tokstress._core.calls import Call, Outcome
from tokstress._core.oracle import unexplained
from tokstress._core.programs import Actor, Ending, Program, Run

OLD, NEW, OTHER, NOTHING = map(Outcome, ("1", "2", "3", "null"))
ERROR = Outcome("ValueError: no", raised=True)
READ, CHANGE = Actor(Call("read")), Actor(Call("change"))


def wrong_steps(program, *endings):
    changes = [step for step, each in enumerate(program.everyone) if each is CHANGE]

    def serial(steps):
        return {step: NEW if set(steps[:place]) & {*changes} else OLD for place, step in enumerate(steps)}

    run = Run(tuple(each if isinstance(each, Ending) else Ending(each) for each in endings), ())
    return [each.step for each in unexplained(program, run, serial, changes)]


@pytest.mark.parametrize(
    ("beside", "change", "after", "wrong"),
    [
        (OLD, NOTHING, NEW, []),
        (NEW, NOTHING, NEW, []),
        (OTHER, NOTHING, NEW, [0]),
        (OLD, NOTHING, OLD, [2]),
        (OLD, ERROR, OLD, []),
        (OLD, ERROR, NEW, [2]),
    ],
)
def test_a_change_has_the_effect_of_some_order_or_is_refused_and_has_none(beside, change, after, wrong):
    assert wrong_steps(Program((READ, CHANGE), after=(READ,)), beside, change, after) == wrong


@pytest.mark.parametrize(("outcome", "wrong"), [(OLD, []), (ERROR, []), (NOTHING, []), (OTHER, [0])])
def test_a_cancelled_call_may_fail_but_may_not_give_a_wrong_answer(outcome, wrong):
    assert wrong_steps(Program((READ,)), Ending(outcome, may_fail=True)) == wrong


def test_any_other_call_may_not_fail():
    assert wrong_steps(Program((READ, READ)), Ending(ERROR, may_fail=True), ERROR) == [1]


@pytest.mark.parametrize(("items", "wrong"), [("[1]", []), ("[1,2]", []), ("[2]", [0])])
def test_a_closed_stream_must_have_given_the_start_of_its_items(items, wrong):
    run = Run((Ending(Outcome(items), may_fail=True, is_cut_short=True),), ())
    found = unexplained(Program((READ,)), run, lambda _: {0: Outcome("[1,2,3]")}, ())
    assert [each.step for each in found] == wrong
