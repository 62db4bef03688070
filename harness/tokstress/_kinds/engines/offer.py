"""Finds requests that an engine's processor can serve, and builds the scenarios' plans from them."""

import json
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokstress._core.errors import OtherKind, UsageError
from tokstress._core.jobs import Build
from tokstress._core.settings import Settings
from tokstress._core.wording import first_sentence
from tokstress._kinds.engines import traffic
from tokstress._kinds.engines.delivery import Delivery
from tokstress._kinds.engines.history import Client, Event, Happening, Setup
from tokstress._kinds.engines.lag import Lag
from tokstress._kinds.engines.malformed import malformed
from tokstress._kinds.engines.schedulers.stand_ins import MOST_DRAFTS
from tokstress._kinds.engines.schedulers.vllm import LONGEST_PROMPT
from tokstress._kinds.engines.served import SCHEDULERS, Served
from tokstress._kinds.engines.traffic import Traffic
from tokstress._kinds.engines.turnover import Turnover
from tokstress._kinds.logits.numbers import numbers_in
from tokstress._kinds.offer import Offer, WrongKind
from tokstress._kinds.tokenizers.generate import hypothesis_settings
from tokstress._plans.references import References
from tokstress._signatures import signature_of
from tokstress._tracing import heartbeat

_NARROWEST = 1024
_WIDEST = 1 << 19
_SHORTEST = 12
_LONGEST = 64
_MOST_LEADING = 3
_HISTORIES = 60
_MOST_RUNNING = 4
_FEW_REQUESTS = 3
"""The most requests in two of every three histories. These run first, so that a finding starts small."""
_ARRIVE = Event("arrive")
_STEP = Event("step")


class Engine(Offer):
    """Makes the plans of the `engine.*` scenarios, with requests that the processor can serve."""

    description = "an engine's processor"
    first_scenarios = ("engine.requests",)

    def __init__(
        self, references: References, settings: Settings, refusals: Sequence[WrongKind] = ()
    ) -> None:
        super().__init__(references, settings)
        recipe = references.lab.recipe
        self.name, own, widths, takes_params = references.lab.run(_inspect_processor)
        self.unused: list[str] = []
        if recipe.params and not takes_params:
            self.unused.append("--params, since its factory takes no argument")
        for each in recipe.params:
            _require_sendable(self.name, each)
        given = [n for each in recipe.params for n in _numbers(json.loads(each))]
        noted = [*dict.fromkeys([*recipe.leading_ids, *recipe.prompt_ids, *own, *given])]
        width = recipe.logits_width or max(_NARROWEST, *widths, *(n + 1 for n in noted if n < _WIDEST), 0)
        self._noted = [each for each in noted if each < width]
        length = max([_SHORTEST, *(each + 4 for each in given if each <= _LONGEST)])
        self.setup = Setup(width, length)
        self._clients = self._servable()
        if not any(row.touched for each in self._clients for row in self._rows(each)):
            self.unmet = (
                f"it changed no score under {self.name}, so nothing was learnt; give one request's own "
                "parameters with --params JSON, or say what makes it act with --leading-ids or --prompt-ids"
            )

    def public_methods(self) -> list[str]:
        return []  # only the engine calls the processor's methods

    def tolerated_in_transit(self, transports: Sequence[str], *, is_asked_for: bool) -> Sequence[str]:
        raise OtherKind(self.why_not("other subjects"))  # `engine.worker` sends it as the engine does

    def _rows(self, client: Client) -> list[Any]:
        return traffic.alone(self._references, self.setup, client)[0]

    def _servable(self) -> list[Client]:
        """Return the requests that the processor can serve.

        For each set of the user's parameters, and for none, this tries a plain request and a request with the
        tokens that the processor mentions.
        """
        recipe, found = self._references.lab.recipe, list[Client]()
        self._plain_raises: Client | None = None
        failures: dict[str, str] = {}
        for number, params in enumerate((*recipe.params, "")):
            plain, eventful = (self._client(params, 2 * number + n) for n in (0, 1))
            rows, raised = traffic.alone(self._references, self.setup, plain)
            if rows:
                found += [plain, eventful]
            elif params:
                failures[params] = first_sentence(raised)
                if not found and failures.keys() == set(recipe.params):
                    raise UsageError(
                        f"{recipe} cannot serve a request with {params} under {self.name}: {failures[params]}"
                    )
            elif not found and (self.name == "trtllm" or "__init__" in raised):
                raise UsageError(
                    f"{recipe} cannot serve a request under {self.name}: {first_sentence(raised)}; "
                    "give its parameters with --params JSON"
                )
            elif self.name.startswith("vllm") and not raised.startswith("Refused"):
                # vLLM runs every request through the processor, with or without parameters.
                self._plain_raises = plain
        self.unused += [
            f"{params} fails, so it was only tried as a bad request: {why}"
            for params, why in failures.items()
        ]
        if "draft" in SCHEDULERS[self.name].events and found:
            speculating = replace(self.setup, speculates=True)
            if traffic.alone(self._references, speculating, found[0])[0]:
                self.setup = speculating
        if SCHEDULERS[self.name].keeps_masks:
            found += [replace(each, masked=True) for each in found if each.params or not recipe.params]
        return [each for each in found if self._rows(each)]

    def _client(self, params: str, seed: int) -> Client:
        """Return a request. An odd seed adds the tokens that the processor or the parameters mention."""
        recipe, rng = self._references.lab.recipe, random.Random(seed)
        prompt = rng.choices(range(min(5, self.setup.width // 4), min(200, self.setup.width)), k=5 + seed % 3)
        own = [each for each in _numbers(json.loads(params or "0")) if each < self.setup.width]
        noted = [*dict.fromkeys([*(n for n in self._noted if n not in own), *own])] if seed % 2 else []
        leading = list(recipe.leading_ids)
        if not leading and seed % 2:
            leading = (own + noted + prompt[-2:])[:_MOST_LEADING]
        ending = recipe.prompt_ids or noted[:1]
        return Client(params, (*prompt, *ending)[-LONGEST_PROMPT:], seed, tuple(leading))

    def _with_beams(self) -> list[Client]:
        """Return requests with beams, and choose the layout of logits that the processor handles best."""
        if self.name != "trtllm" or not self._clients:
            return []
        wide, scored = [replace(each, beams=3) for each in self._clients], []
        for setup in (replace(self.setup, beams_first=each) for each in (True, False)):
            plan = Traffic(setup, tuple(wide[:2]), (_ARRIVE, _STEP, *[_STEP] * setup.length))
            seen = traffic.played(self._references, plan)
            scored.append((bool(seen.error), bool(traffic.harmed(self._references, plan, seen)), setup))
        raises, _, self.setup = min(scored, key=lambda each: each[:2])
        return [] if raises else wide

    def alone(self) -> Iterator[Traffic]:
        """Yield a history for each request on its own, to check the engine's rules."""
        for client in filter(None, (self._plain_raises, *self._clients)):
            yield Traffic(self.setup, (client,), (_ARRIVE, _STEP, *[_STEP] * self.setup.length))

    def histories(self, seed: int) -> list[Traffic]:
        """Return random histories, drawn from all the events that the engine's contract allows."""
        clients = [*self._clients, *self._with_beams()]
        kinds = [each for each in SCHEDULERS[self.name].events if each != "draft" or self.setup.speculates]
        drawn = self._references.lab.run_without_subject(_draw, len(clients), kinds, seed) if clients else []
        tail = [_STEP] * self.setup.length
        return [
            Traffic(self.setup, tuple(clients[n] for n in cast), (*events, *tail)) for cast, events in drawn
        ]

    def failures(self) -> Iterator[Traffic]:
        """Yield histories that serve a good request beside one that fails or is malformed."""
        given = self._references.lab.recipe.params
        spoilt = malformed(given, SCHEDULERS[self.name].fields, self.setup.width)
        tried = [
            *(
                self._client(params, 2 * number + n)
                for number, params in enumerate((*given, ""))
                for n in (0, 1)
            ),
            *(self._client(params, 1) for params in spoilt),
        ]
        failing = [each for each in tried if traffic.alone(self._references, self.setup, each)[1]]
        events = (_ARRIVE, _STEP, Event("arrive", 1), *[_STEP] * self.setup.length)
        for good in self._clients[:1]:
            for bad in failing or tried[-1:]:
                yield Traffic(self.setup, (good, replace(bad, is_bad=bool(failing))), events)

    def lags(self) -> list[Lag]:
        """Return the plans that check ids which lag by a step.

        TensorRT-LLM always lags. SGLang lags only for a class that says it supports uncommitted ids.
        """
        if self.name != "trtllm" and not (self.name == "sglang" and self.setup.speculates):
            raise OtherKind(f"{self.name} passes it no ids that lag")
        return [Lag(self.setup, each, self.name) for each in self._clients]

    def turnover(self) -> list[Turnover]:
        clients = tuple(each for each in self._clients if not each.masked)
        return [Turnover(self.setup, clients)] if clients else []

    def deliveries(self) -> list[Delivery]:
        return [Delivery(self.setup, each) for each in self._clients[1:2]]


def _require_sendable(engine: str, params: str) -> None:
    scheduler = SCHEDULERS[engine]
    for key, value in json.loads(params).items():
        if key not in scheduler.fields and (takes := scheduler.objection_to(value)):
            raise UsageError(
                f"--params: the server of {engine} would refuse {key!r}, since a value must be {takes}; "
                "send it as a string of JSON, and parse that in the processor"
            )


def _numbers(value: Any) -> Iterator[int]:
    """Yield the non-negative integers in a JSON value. Any of them may be a token id or a length."""
    if type(value) is int or (type(value) is str and value.isascii() and value.isdigit() and len(value) < 9):
        if int(value) >= 0:
            yield int(value)
    elif type(value) is dict:
        for each in (*value, *value.values()):
            yield from _numbers(each)
    elif type(value) is list:
        for each in value:
            yield from _numbers(each)


def _inspect_processor(build: Build) -> tuple[str, list[int], list[int], bool]:
    """Return the processor's engine, the ids and width that it mentions, and if it takes parameters."""
    served: Served = build()
    held = served.target
    with suppress(Exception):
        held = held() if served.engine == "trtllm" else object.__new__(held)
    found = numbers_in(held)
    takes_params = served.engine != "trtllm" or bool(signature_of(served.target).parameters)
    return served.engine, list(found.tokens), list(found.widths[:1]), takes_params


def _draw(
    _: Build, clients: int, kinds: Sequence[Happening], seed: int
) -> list[tuple[list[int], list[Event]]]:
    """Return random histories. Each is the index of every request's client, and a list of events."""
    drawn: list[tuple[list[int], list[Event]]] = []
    with hypothesis_settings(max_examples=_HISTORIES) as settings:
        import hypothesis
        from hypothesis import strategies as st

        @hypothesis.seed(seed)
        @settings  # type: ignore[untyped-decorator]
        @hypothesis.given(st.randoms(use_true_random=True), st.integers(3, 10))
        def collect(rng: random.Random, steps: int) -> None:
            heartbeat.beat()
            most = _FEW_REQUESTS if len(drawn) % 3 else 4 * steps
            drawn.append(_history(rng, clients, kinds, steps, most))

        collect()
    return sorted(drawn, key=lambda each: len(each[0]))


def _history(
    rng: random.Random, clients: int, kinds: Sequence[Happening], steps: int, most: int
) -> tuple[list[int], list[Event]]:
    """Draw one history of at most `most` requests. Return each request's client index, and the events."""
    cast, events, running, away = list[int](), list[Event](), list[int](), list[int]()
    choices: list[Happening] = ["arrive", "arrive", "finish", *(each for each in kinds if each != "prefill")]
    for _ in range(steps):
        for _ in range(rng.randint(0 if running else 1, 4)):
            kind = rng.choice(choices) if running else "arrive"
            if kind != "arrive":
                drafts = rng.randint(1, MOST_DRAFTS)  # always drawn, so that a seed keeps its histories
                if kind != "draft":
                    drafts = 0
                request = rng.choice(running)
                events.append(Event(kind, request, drafts, rng.randint(0, drafts)))
                if kind in ("finish", "preempt"):
                    running.remove(request)
                if kind == "preempt":
                    away.append(request)
            elif len(running) < _MOST_RUNNING and (away or len(cast) < most):
                request = away.pop() if away else len(cast)
                running.append(request)
                client = rng.randrange(clients)
                if request == len(cast):
                    cast.append(client)
                events.append(Event(kind, request))
                if rng.random() < 0.2:
                    events.append(Event("prefill", request))
        events.append(Event("step"))
    return cast, [*events, *(Event("arrive", each) for each in away[: 8 - len(running)])]
