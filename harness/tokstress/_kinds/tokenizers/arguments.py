"""Draws arguments for a function, from the names of its parameters or else from their annotations.

This runs in a child that has the subject. The first set of arguments is plain, and the second differs from it
in every parameter. Later sets differ from the first in one parameter, so that many calls share all their
arguments but one.
"""

import inspect
import random
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from tokstress._core import values
from tokstress._core.calls import Call
from tokstress._core.errors import UsageError
from tokstress._core.guesses import Guess
from tokstress._core.jobs import Build
from tokstress._core.wording import first_sentence
from tokstress._kinds.tokenizers import branches, catalog
from tokstress._kinds.tokenizers.generate import hypothesis_settings
from tokstress._processes.lab import Lab
from tokstress._subjects.annotations import annotation_of, classes_in, is_plain_data, is_record
from tokstress._subjects.invoke import resolve
from tokstress._subjects.kind import Samples
from tokstress._tracing import heartbeat, sandbox

_EXAMPLES = 60
_MOST_VALUES = 12
_MIXES = 4
_LONG_TEXT_REPEATS = 80
"""How often a sample is repeated to make a long text. About 2,400 tokens is past most length limits."""
# These are small, since failing on a size or a delay that no server would accept is not a fault.
_INTEGERS = (8, 1, 0, 2, 4, 64, 160)
_FLOATS = (0.5, 0.0, 1.0)
_DEEPEST = 3
_MOST_TRIED = 400


def by_name(s: Samples, corpus: Sequence[str] = ()) -> dict[str, list[Any]]:
    """Return the values for each parameter name that needs no annotation, with the two simplest first."""
    long = " ".join([s.text] * _LONG_TEXT_REPEATS)
    odd = [long, "", s.special_text, s.mixed_text, *s.marked_texts, *corpus]

    def chat(*turns: str) -> list[dict[str, str]]:
        return [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(turns)]

    with_system = [{"role": "system", "content": s.other_text}, *chat(s.text)]
    return {
        "text": [s.text, s.other_text, *odd],
        "other_text": [s.other_text, s.text, s.mixed_text, long],
        "texts": [
            s.texts,
            [s.other_text],
            [s.text, s.text],
            [long, s.text],
            [s.mixed_text, "", s.other_text],
        ],
        "messages": [
            s.messages,
            chat(s.other_text),
            with_system,
            chat(s.text, s.other_text, s.mixed_text),
            chat(long),
        ],
        "ids": [s.ids, s.ids[:1:-1], s.ids[:3], s.ids * 200, []],
        "tokens": [s.tokens, s.tokens[::-1], s.tokens[:1]],
        "image": [values.image(*each) for each in ((96, 96, 0), (60, 120, 1), (96, 96, 2), (224, 224, 3))],
    }


class Drawer:
    """Draws sets of keyword arguments for the user's functions."""

    def __init__(
        self, samples: Samples, seed: int, corpus: Sequence[str] = (), *, guess: Guess | None = None
    ) -> None:
        """With a `guess`, only data is drawn, and a parameter that cannot be drawn keeps its default."""
        self._named, self._guess = by_name(samples, corpus), guess
        self._strings = [samples.text, samples.other_text, *samples.strings]
        self._long_and_empty = self._named["text"][2:4]
        self._seed = seed

    def arguments(
        self, function: Callable[..., Any], *, skip: int = 0, depth: int = 0
    ) -> list[dict[str, Any]]:
        """Return sets of packed keyword arguments. Raise `UsageError` if a parameter cannot be drawn."""
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        named = [e for e in parameters if e.kind not in (e.VAR_POSITIONAL, e.VAR_KEYWORD)]
        choices = {each.name: self._choices(function, each, depth) for each in named}
        rng = random.Random(self._seed)
        first = {name: each[0] for name, each in choices.items()}
        sets = [first, {name: each[1 % len(each)] for name, each in choices.items()}]
        for index in range(1, max(map(len, choices.values()), default=0)):
            sets += [first | {name: each[index]} for name, each in choices.items() if index < len(each)]
        sets += [{name: rng.choice(each) for name, each in choices.items()} for _ in range(_MIXES)]
        given = ({name: each for name, each in one.items() if each is not ...} for one in sets)
        return list({repr(each): each for each in given}.values())

    def _choices(self, function: Callable[..., Any], parameter: inspect.Parameter, depth: int) -> list[Any]:
        """Return the values to try for a parameter. The value `...` means leaving it at its default."""
        default = [] if parameter.default is parameter.empty else [...]
        if self._guess and catalog.is_not_to_be_guessed(parameter.name) and (default or not depth):
            if not default:
                raise UsageError(f"no value of ours means anything as {parameter.name}")
            return default
        if parameter.name in self._named and _fits(self._named[parameter.name][0], function, parameter):
            return [*self._named[parameter.name], *default]
        try:
            if parameter.annotation is parameter.empty:
                raise TypeError(f"it has no annotation, and is none of {', '.join(self._named)}")
            drawn = self._of_type(annotation_of(function, parameter), depth)
        except Exception as error:
            if default and (depth or self._guess or parameter.annotation is parameter.empty):
                return default
            name = getattr(function, "__name__", "a request")
            why = first_sentence(str(error))
            raise UsageError(f"cannot draw the parameter {parameter.name!r} of {name}: {why}") from None
        return [*default, *drawn]

    def _of_type(self, annotation: Any, depth: int) -> list[Any]:
        """Return values of a type. Records are built here field by field, and Hypothesis draws the rest."""
        if annotation in (str, str | None):
            return [
                *self._strings[:2],
                *([] if annotation is str else [None]),
                *self._long_and_empty,
                *self._strings[2:],
            ]
        records: dict[type, list[Any]] = {}
        for cls in classes_in(annotation):
            if is_record(cls) and not typing.is_typeddict(cls) and depth < _DEEPEST:
                with suppress(UsageError):  # Hypothesis may know the type all the same
                    records[cls] = list(self._records(cls, depth))
            if self._guess and not (records.get(cls) or is_plain_data(cls)):
                raise TypeError(f"making a {cls.__name__} is no safe guess")
        made = records.get(annotation) if inspect.isclass(annotation) else None
        return list(map(values.packed, made or self._from_hypothesis(annotation, records)))

    def _records(self, cls: type, depth: int) -> Iterator[Any]:
        for fields in self.arguments(cls, depth=depth + 1):
            # The record's own validation may reject the fields. Its constructor is the user's code, so a
            # guess runs in the sandbox.
            try:
                with sandbox.guessing(self._guess) if self._guess else nullcontext():
                    record = cls(**{name: values.unpacked(each) for name, each in fields.items()})
            except Exception:
                continue
            yield record

    def _from_hypothesis(self, annotation: Any, records: Mapping[type, Sequence[Any]]) -> list[Any]:
        drawn: dict[str, Any] = {}
        with hypothesis_settings(max_examples=_EXAMPLES) as settings:
            import hypothesis
            from hypothesis import strategies as st

            st.register_type_strategy(str, st.sampled_from(self._strings))
            st.register_type_strategy(int, st.sampled_from(_INTEGERS) | st.integers(0, 4096))
            st.register_type_strategy(float, st.sampled_from(_FLOATS) | st.floats(0, 1))
            st.register_type_strategy(object, st.from_type(str) | st.booleans() | st.from_type(int))
            for cls, made in records.items():
                if made:
                    st.register_type_strategy(cls, st.sampled_from(made))
            errors: list[Exception] = []
            strategy = st.from_type(annotation)
            strategy.validate()

            @hypothesis.seed(self._seed)
            @settings  # type: ignore[untyped-decorator]
            @hypothesis.given(st.data())
            def collect(data: Any) -> None:
                heartbeat.beat()
                try:
                    value = data.draw(strategy)
                except (ValueError, TypeError) as error:  # a constructor rejected the drawn values
                    errors.append(error)
                else:
                    drawn.setdefault(repr(value), value)

            collect()
        if not drawn:
            raise errors[0]
        # An empty list is the simplest, and would make a poor plain value.
        ordered = sorted(drawn.values(), key=lambda each: isinstance(each, list | tuple) and not each)
        return ordered[: _MOST_VALUES if len(drawn) <= _MOST_VALUES else _MOST_VALUES // 2]


def _fits(value: Any, function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    """Whether the parameter's annotation, if it can be read, allows this value."""
    if parameter.annotation is parameter.empty:
        return True
    import pydantic

    try:
        annotation = annotation_of(function, parameter)
        config = None if is_record(annotation) else pydantic.ConfigDict(arbitrary_types_allowed=True)
        pydantic.TypeAdapter(annotation, config=config).validate_python(values.unpacked(value), strict=True)
    except pydantic.ValidationError:
        return False
    except Exception:
        return True
    return True


def worth_making(lab: Lab, calls: Sequence[Call], most: int) -> list[int]:
    """Return the indexes of the first `most` calls, and of a few later calls that run new code."""
    later = lab.run(branches.taken, calls[:most], calls[most:_MOST_TRIED]) if len(calls) > most else []
    return [*range(min(most, len(calls))), *(most + each for each in later)]


def calls_of(
    build: Build, methods: Sequence[str], samples: Samples, seed: int
) -> dict[str, list[tuple[Call, Call]]]:
    """Return, for each method whose arguments can be drawn, pairs of the same call on different samples."""
    subject, found = build(), {}
    for method in methods:
        drawers = [Drawer(each, seed, guess=Guess(f"{method}()")) for each in (samples, samples.swapped())]
        with suppress(UsageError):
            ours, others = (each.arguments(resolve(subject, method)) for each in drawers)
            found[method] = [
                (Call(method, (), a), Call(method, (), b)) for a, b in zip(ours, others, strict=False)
            ]
    return found
