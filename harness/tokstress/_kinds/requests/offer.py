"""Turns the functions in the user's file of requests into calls for the scenarios."""

import inspect
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from tokstress._core.calls import REQUEST, Call, is_change
from tokstress._core.errors import OtherKind, UsageError
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.settings import Settings
from tokstress._core.subject import Profile
from tokstress._core.traits import Traits, in_force
from tokstress._core.wording import first_sentence
from tokstress._kinds.objects import cures
from tokstress._kinds.objects.offer import traits_of
from tokstress._kinds.objects.profile import describe_object
from tokstress._kinds.offer import Offer, WrongKind
from tokstress._kinds.tokenizers import catalog
from tokstress._kinds.tokenizers.arguments import Drawer, worth_making
from tokstress._plans.findings import Fault
from tokstress._plans.programs import diagnosis
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._subjects import declared, invoke, requests
from tokstress._subjects.building import blaming
from tokstress._tracing.state import Watch

_MOST_CALLS = 48
_FEWEST_CALLS_PER_FUNCTION = 12
_FROM_THE_CORPUS = 4


class _Drawn(NamedTuple):
    calls: list[Call]
    has_setup: bool
    subject_name: str
    """The name that the user's functions give their first parameter."""


class RequestCalls(Offer):
    """The calls of the functions in the user's file, with arguments drawn for each."""

    may_run_side_by_side = True
    first_scenarios = ("requests.repeat", "requests.overlap", "requests.cancel")

    def __init__(
        self, references: References, settings: Settings, refusals: Sequence[WrongKind] = ()
    ) -> None:
        super().__init__(references, settings)
        self._file = references.lab.recipe.requests
        claimed = references.profile
        # only a tokenizer has attributes such as padding_side
        self._is_a_tokenizer = bool(claimed.attributes)
        self.notes: list[str] = []
        profile = references.lab.run(describe_object, claimed)
        samples = catalog.samples_for(profile, [])
        stated = [
            declared.call_of(each, catalog.by_name(samples), profile.methods) for each in settings.calls
        ]
        wanted = {each.method for each in stated}
        methods = {n: e for n, e in profile.methods.items() if n.startswith(REQUEST) or n in wanted}
        references.profile, self.methods = replace(profile, methods=methods), methods
        try:
            drawn = references.lab.run(_draw, profile, settings.seed, settings.texts[:_FROM_THE_CORPUS])
        except BrokeDown as error:
            raise UsageError(f"the setup or teardown in {self._file} {error}") from None
        if isinstance(drawn, str):
            raise UsageError(f"{self._file}: {drawn}")
        self.has_setup, calls = drawn.has_setup, self._worth_making(drawn.calls)
        references.profile = replace(references.profile, name=drawn.subject_name)
        self.everything = (*calls, *stated)
        """All the calls, with each function's simplest first. Some of them raise."""
        references.traits = Traits(references.profile.name)
        with suppress(Fault), in_force(references.traits):  # the scenarios will report the fault
            self._try_alone(stated)

    def why_not(self, wanted: str) -> str:
        return "--requests says what to call, and this scenario makes calls of its own"

    def tolerated_in_transit(self, transports: Sequence[str], *, is_asked_for: bool) -> Sequence[str]:
        if self._is_a_tokenizer or is_asked_for:
            return ()
        # Most services are never sent anywhere, and one that is would fail loudly at once.
        if tuple(transports) != ("fork",) and not self._can_be_pickled:
            raise OtherKind("it cannot be pickled, which is a fault only if you name a --transport")
        return "unpicklable", "hang"

    def adapt(self, finding: Finding) -> Finding:
        return cures.for_a_holder(finding, self._references.profile)

    def _worth_making(self, drawn: Sequence[Call]) -> list[Call]:
        methods, chosen = dict.fromkeys(each.method for each in drawn), list[Call]()
        most = max(_FEWEST_CALLS_PER_FUNCTION, _MOST_CALLS // len(methods))
        for method in methods:
            calls = [each for each in drawn if each.method == method]
            numbers: Sequence[int] = range(min(most, len(calls)))
            with suppress(BrokeDown):  # the scenarios will report the hang or crash
                numbers = worth_making(self._references.lab, calls, most)
            chosen += [calls[each] for each in numbers]
        return chosen

    def _try_alone(self, stated: Sequence[Call]) -> None:
        references = self._references
        for call in stated:
            if reason := references.refusal(call, traced=True):
                raise UsageError(f"a declared call cannot be checked on {references.lab.recipe}: {reason}")
        references.explain = partial(diagnosis.explain_hang, references)
        references.trace_in_parallel(self.everything)
        self.everything = tuple(sorted(self.everything, key=lambda each: references.outcome(each).raised))
        for method in dict.fromkeys(each.method for each in self.everything):
            outcomes = [references.outcome(each) for each in self.everything if each.method == method]
            if all(each.raised for each in outcomes):
                where = f" (at {outcomes[0].place})" if outcomes[0].place else ""
                what = f"{first_sentence(outcomes[0].text)}{where}"
                self.notes.append(f"{method.removeprefix(REQUEST)} raises even alone, on every input: {what}")
        if not self.plainest:
            raise UsageError(f"no request of {self._file} returns. {self.notes[0]}")
        references.traits = traits_of(references, self.plainest)

    @cached_property
    def _can_be_pickled(self) -> bool:
        with suppress(BrokeDown):
            return self._references.lab.run(_can_be_pickled)
        return False

    @property
    def requests(self) -> list[Call]:
        """The calls of the request functions, without those of the change functions."""
        return [each for each in self.everything if not is_change(each)]

    @property
    def answered(self) -> list[Call]:
        """The requests that return a result when they are made alone."""
        return [each for each in self.requests if not self._references.outcome(each).raised]

    @property
    def plainest(self) -> list[Call]:
        """The first of the `answered` requests for each function."""
        firsts: dict[str, Call] = {}
        for call in self.answered:
            firsts.setdefault(call.method, call)
        return list(firsts.values())

    @property
    def on_any_thread(self) -> list[Call]:
        """The requests that several threads may make at once: all but synchronous generators."""
        methods = self._references.profile.methods
        return [
            e for e in self.requests if methods[e.method].is_coroutine or not methods[e.method].is_generator
        ]


def _can_be_pickled(build: Build) -> bool:
    try:
        pickle.dumps(build())
    except Exception:
        return False
    return True


def _draw(build: Build, profile: Profile, seed: int, corpus: Sequence[str]) -> _Drawn | str:
    """Draw the calls of the user's functions, or return a message that says what is wrong with the file."""
    subject, functions = build(), requests.functions()
    try:
        if not any(name.startswith(f"{REQUEST}request_") for name in functions):
            raise UsageError(
                "it has no function named request_..., such as: def request_count(service, text)"
            )
        with blaming("its setup raised"):
            invoke.set_up(subject)
        samples = catalog.samples_for(profile, [])
        for backend in Watch(subject).backends[:1]:
            ids = backend.encode(samples.text, add_special_tokens=False).ids
            samples = replace(catalog.samples_for(profile, ids), tokens=[*map(backend.id_to_token, ids[:6])])
        with blaming("its teardown raised"):
            requests.tear_down(quietly=False)
        drawer = Drawer(samples, seed, corpus)
        calls = []
        for method, function in functions.items():
            if not inspect.signature(function).parameters:
                raise UsageError(f"{function.__name__} must take the subject as its first parameter")
            calls += [Call(method, (), each, may_raise=True) for each in drawer.arguments(function, skip=1)]
    except UsageError as error:
        return str(error)
    return _Drawn(calls, requests.has_setup(), next(iter(inspect.signature(function).parameters)))
