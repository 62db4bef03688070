"""A first, unrecorded visit to a subject: which workloads it does, and about how fast."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tokstress._bench.stopwatch import Stopwatch
from tokstress._bench.timed_calls import LONGEST_PROMPT
from tokstress._bench.worker import Material
from tokstress._bench.workloads import (
    FOR_ENGINES,
    FOR_LOGITS,
    FOR_TOKENIZERS,
    GROWING,
    LONG,
    PICKLE,
    VERY_LONG,
    YARDSTICKS,
    Refusal,
    Work,
)
from tokstress._core import calls
from tokstress._core.calls import Call
from tokstress._core.errors import UsageError
from tokstress._core.history import Breakdown
from tokstress._core.settings import Settings
from tokstress._core.subject import ENGINE, OBJECT
from tokstress._kinds.engines.history import Load
from tokstress._kinds.engines.offer import Engine
from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.call_style import request_for
from tokstress._kinds.logits.loops import CallStyle, Request
from tokstress._kinds.requests.offer import RequestCalls
from tokstress._kinds.tokenizers.offer import TokenizerCalls
from tokstress._plans.findings import Fault
from tokstress._plans.references import References
from tokstress._processes.child import BrokeDown
from tokstress._processes.lab import Lab
from tokstress._run.session import offer_of, references_for
from tokstress._subjects import declared

_SLOW = 0.05
"""Seconds. What takes longer is not done more often than it must be."""
_ENGINE_STEPS = 8
_MOST_OWN = 12
_ROWS = 8
_WIDTH = 32_000


@dataclass
class Survey:
    works: Sequence[Work]
    """Those for its kind, the plainest first."""
    material: Material
    pace: dict[Work, float] = field(default_factory=dict)
    """The seconds in which each worker makes one call."""
    refused: dict[Work, Refusal] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    broke: tuple[Work, Breakdown] | None = None

    @property
    def refusal(self) -> Refusal | None:
        """Why it cannot be timed at all."""
        return self.refused.get(self.works[0])

    @property
    def environment(self) -> dict[str, str]:
        if isinstance(self.material, str):
            return {}
        return {"logits": f"{len(self.material.prompts)} x {self.material.width}"}


def survey(lab: Lab, text: str, settings: Settings, *, is_baseline: bool = False) -> Survey:
    found, work = Survey(FOR_TOKENIZERS, text), FOR_TOKENIZERS[0]
    references = references_for(lab, [m for each in settings.calls for m in declared.methods_of(each)])
    is_a_processor = calls.DECODE in references.profile.methods or references.profile.kind == ENGINE
    offer = offer_of(references, Settings()) if is_a_processor and not lab.recipe.requests else None
    pickling = "none" not in settings.transports
    try:
        if offer is None or isinstance(offer, TokenizerCalls):
            if is_baseline:  # it may be older than some of the declared calls
                settings = replace(settings, calls=tuple(e for e in settings.calls if _takes(references, e)))
            found.works = _with_its_own(references, settings)
        elif isinstance(offer, CallStyle):
            work = FOR_LOGITS[0]
            found = _for_logits(lab, offer)
        elif isinstance(offer, Engine):
            work, found = FOR_ENGINES[0], _for_an_engine(lab, offer)
        elif isinstance(offer, Fault):
            what = f"broke down at its first call ({offer.finding.summary})"
            breakdown = Breakdown("hang" if offer.finding.kind == "hang" else "crash", what)
            return replace(found, broke=(Work("first call"), breakdown))
        with Stopwatch(lab, found.material) as watch:
            found.modules = watch.modules()
            for work in (*found.works, *YARDSTICKS):
                is_slow = work.name in (VERY_LONG, GROWING) and found.pace.get(Work(LONG), 0) > _SLOW / 2
                if (pickling or work != PICKLE) and not is_slow:
                    _try(watch, work, found)
                if work.workers == 1:  # a call may import more
                    found.modules = watch.modules()
    except BrokeDown as error:
        found.broke = work, error.breakdown
    return found


def _takes(references: References, call: str) -> bool:
    claimed = references.profile
    try:
        offer_of(references, Settings(calls=(call,)))
    except UsageError:
        return False
    finally:
        references.profile = claimed
    return True


def _with_its_own(references: References, settings: Settings) -> list[Work]:
    """A fault is left for the scenarios to report; with no declared call, so is a refusal for the timing."""
    own: list[Call] = []
    with suppress(Fault) if settings.calls or references.lab.recipe.requests else suppress(Fault, UsageError):
        offer = offer_of(references, settings)
        own = offer.own_calls() if isinstance(offer, TokenizerCalls) else []
        own = offer.plainest if isinstance(offer, RequestCalls) else own
    works, seen = list[Work](), Counter[str]()
    for call in own[: len(settings.calls) + _MOST_OWN]:
        seen[call.method] += 1
        works.append(
            Work(
                f"{call.method.removeprefix(calls.REQUEST)}()"
                + f" {seen[call.method]}" * (seen[call.method] > 1),
                call=call,
            )
        )
    return [*works, PICKLE] if works and references.profile.kind == OBJECT else [*FOR_TOKENIZERS, *works]


def _for_logits(lab: Lab, style: CallStyle) -> Survey:
    """With a batch and a width like a server's, if the processor takes them."""
    recipe = lab.recipe
    is_costly = style.seconds > _SLOW and recipe.sharing != "shared"  # as if its factory loads a tokenizer
    rows = style.rows if style.rows > 1 or (is_costly and style.convention != "batch") else _ROWS
    width = style.width if recipe.vocab_size or recipe.logits_width else max(style.width, _WIDTH)
    shapes = dict.fromkeys([(rows, width), (rows, style.width), (style.rows, style.width)])
    requests = [
        request_for(replace(style, width=w), recipe, 0, n, prompt_length=LONGEST_PROMPT, steps=2)
        for n, w in shapes
    ]
    least = request_for(style, recipe, 0)
    request: Request = next((each for each in requests if not lab.run(decoding.in_full, each).error), least)
    # A started device does not survive a fork, and a crowd needs many processors.
    works = [
        work
        for work in FOR_LOGITS
        if not (work.driver == "processes" and lab.device != "cpu") and not (is_costly and work.workers > 1)
    ]
    return Survey(works, request)


def _for_an_engine(lab: Lab, engine: Engine) -> Survey:
    if engine.unmet:
        raise UsageError(f"{lab.recipe} cannot be timed: {engine.unmet}")
    [like] = engine.turnover()
    width = lab.recipe.logits_width or max(like.setup.width, _WIDTH)
    setup = replace(like.setup, width=width, slots=_ROWS, length=_ENGINE_STEPS)
    return Survey(FOR_ENGINES, Load(setup, (like.clients * _ROWS)[:_ROWS]))


def _try(watch: Stopwatch, work: Work, found: Survey) -> None:
    if refusal := found.refused.get(Work(work.name)):
        found.refused[work] = refusal
        return
    # What raises alone is not on offer; what raises only in company is a fault.
    first = watch.attempt(work, 1) if work.workers == 1 else watch.time(work, 1)
    if isinstance(first, Refusal):
        found.refused[work] = first
    elif work == PICKLE and first.pace > _SLOW:
        found.pace[work] = first.pace
    else:
        found.pace[work] = min(first.pace, watch.time(work, 2 if first.pace < _SLOW else 1).pace)
