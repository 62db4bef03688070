"""Generates changes mixed with calls, with a Hypothesis state machine.

The machine only writes the steps down. They are taken later, as a plan, so that a failure can be replayed.
"""

from collections.abc import Sequence
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.jobs import Build
from tokstress._kinds.tokenizers.generate import hypothesis_settings
from tokstress._kinds.tokenizers.mirror import Step
from tokstress._tracing import heartbeat

_EXAMPLES = 8
_KEPT = 2
_STEPS = 24


def scripts(_: Build, changes: Sequence[Call], probes: Sequence[Call], seed: int) -> list[tuple[Step, ...]]:
    """Draw sequences of changes and probes, and return the most varied ones."""
    with hypothesis_settings(max_examples=_EXAMPLES, stateful_step_count=_STEPS) as settings:
        drawn = _draw(changes, probes, seed, settings)
    return sorted(drawn, key=lambda steps: -len(set(steps)))[:_KEPT]


def _draw(
    changes: Sequence[Call], probes: Sequence[Call], seed: int, settings: Any
) -> list[tuple[Step, ...]]:
    import hypothesis
    from hypothesis import stateful
    from hypothesis import strategies as st

    drawn: list[tuple[Step, ...]] = []
    any_caller: dict[str, Any] = {"thread": st.integers(0, 2), "crowded": st.booleans()}

    class Callers(stateful.RuleBasedStateMachine):
        added: stateful.Bundle[str] = stateful.Bundle("added")

        def __init__(self) -> None:
            super().__init__()
            self.steps: list[Step] = []

        @stateful.rule(target=added, number=st.integers(0, 99), **any_caller)
        def add_a_token(self, number: int, thread: int, crowded: bool) -> str:
            self.steps.append(Step(Call("add_tokens", ([f"<added-{number}>"],)), True, thread, crowded))
            return f"<added-{number}>"

        @stateful.rule(token=added, method=st.sampled_from(["encode", "convert_tokens_to_ids"]), **any_caller)
        def use_an_added_token(self, token: str, method: str, thread: int, crowded: bool) -> None:
            self.steps.append(Step(Call(method, (token,)), False, thread, crowded))

        @stateful.rule(call=st.sampled_from(changes), **any_caller)
        def change(self, call: Call, thread: int, crowded: bool) -> None:
            self.steps.append(Step(call, True, thread, crowded))

        @stateful.precondition(lambda self: any(step.is_change for step in self.steps))
        @stateful.rule(call=st.sampled_from(probes), **any_caller)
        def probe(self, call: Call, thread: int, crowded: bool) -> None:
            self.steps.append(Step(call, False, thread, crowded))

        def teardown(self) -> None:
            heartbeat.beat()
            # End with every probe, so that each sees all the changes.
            drawn.append((*self.steps, *(Step(call, thread=n % 3) for n, call in enumerate(probes))))

    run: Any = stateful.run_state_machine_as_test
    run(hypothesis.seed(seed)(Callers), settings=settings)
    return drawn
