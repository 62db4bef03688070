import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokstress._core.calls import Call, Outcome
from tokstress._core.history import Event
from tokstress._core.oracle import overlaps, violations
from tokstress._core.wording import contrast
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress.scenarios import builtin_tokenizer


@dataclasses.dataclass
class Boxed:
    ids: list


class Slotted:
    __slots__ = ("ids",)

    def __init__(self, ids):
        self.ids = ids


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"input_ids": [1], "attention_mask": [1]}, {"input_ids": [1], "attention_mask": [0]}),
        (np.array([1, 2], dtype="int64"), np.array([1, 2], dtype="int32")),
        (np.zeros((0, 2)), np.zeros((0, 3))),
        (np.array([1, 2]), [1, 2]),
        (Boxed([1]), Boxed([2])),
        (Slotted([1]), Slotted([2])),
        ({(1, 2): 3}, {(1, 2): 4}),
        (b"a", b"b"),
        (Raised(ValueError("x")), Raised(TypeError("x"))),
        (Raised(ValueError("x")), Raised(ValueError("y"))),
        (Raised(ValueError("x")), "ValueError: x"),
    ],
)
def test_results_that_differ_anywhere_are_told_apart(one, other):
    assert outcome_of(one) == outcome_of(one)
    assert outcome_of(one) != outcome_of(other)


def test_addresses_and_key_order_do_not_count():
    assert outcome_of(Raised(ValueError(object()))) == outcome_of(Raised(ValueError(object())))
    assert outcome_of({"a": 1, "b": 2}) == outcome_of({"b": 2, "a": 1})


def test_a_bare_encoding_is_compared_down_to_its_offsets():
    backend = builtin_tokenizer("wordpiece").backend_tokenizer
    one, other = backend.encode("the rain"), backend.encode("the  rain")
    assert one.ids == other.ids
    assert outcome_of(one) != outcome_of(other)


def test_an_error_is_right_only_if_the_call_raises_it_alone():
    call, error, ids = Call("encode", ("x",)), Outcome("E: no", raised=True), Outcome("[1]")
    assert not list(violations([call], [error], lambda _: error))
    assert [each.kind for each in violations([call], [error], lambda _: ids)] == ["exception"]
    assert [each.kind for each in violations([call], [ids], lambda _: error)] == ["wrong-result"]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 9)), unique_by=lambda span: span[0]))
def test_overlaps_counts_the_calls_that_start_inside_another(spans):
    events = [Event(0, Outcome("0"), 0, i, start, start + size) for i, (start, size) in enumerate(spans)]
    assert overlaps(events) == sum(any(o.start < e.start < o.end for o in events) for e in events)


_KEYS = st.sampled_from(["input_ids", "ids", "values", "<tensor>", "other"])
_VALUES = st.recursive(
    st.none() | st.integers(0, 3) | st.sampled_from(["", "a", "b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(_VALUES, _VALUES)
def test_any_two_results_can_be_put_into_words(one, other):
    words, want, got = contrast(outcome_of(one), outcome_of(other))
    assert words.startswith("returned ")
    assert (want != got) == (one != other)
