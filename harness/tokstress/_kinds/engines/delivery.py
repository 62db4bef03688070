"""`Delivery`: a processor must work the same once it has reached the engine's worker."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

from tokstress._core.calls import Call, Outcome
from tokstress._core.causes import CauseType
from tokstress._core.cures import Cure
from tokstress._core.jobs import Build
from tokstress._core.report import Finding
from tokstress._core.subject import Recipe
from tokstress._core.wording import Names, first_sentence
from tokstress._kinds.engines.history import SERVE, Client, Setup
from tokstress._kinds.engines.served import Served
from tokstress._plans import findings
from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._signatures import signature_of
from tokstress._subjects.building import deployed_path, load_factory
from tokstress._subjects.invoke import perform
from tokstress._subjects.outcomes import Raised, outcome_of

_PACKAGES = ("vllm", "sglang", "tensorrt_llm")
_SENDING_TO_THE_WORKER = CauseType("way-to-worker", "the way to the worker")
_CURE = Cure(
    "define it at the top level of a module that the worker can import, and set nothing on the class later;\n"
    "make locks and native objects when it is first called"
)


@dataclass(frozen=True)
class Delivery(Plan):
    """Sends the processor to a fresh process, as the engine does, and serves one request there."""

    setup: Setup
    client: Client
    type: Literal["delivery"] = "delivery"

    def run(self, attempt: Attempt) -> None:
        call = Call(SERVE, (asdict(self.setup), asdict(self.client), 0))
        engine, sent = attempt.lab.run(dumped, self.client)
        if sent is None:
            attempt.skip("SGLang sends the class by dill, which is not installed")
            return
        got: Outcome | None
        if isinstance(sent, Outcome):  # pickling raised
            got = sent
        else:
            got = attempt.lab.run(loaded, attempt.lab.recipe, engine, sent, call, rebuild=True)
        if got is None:
            attempt.skip(f"its worker would import {engine}, which is not installed")
            return
        attempt.count([expected := attempt.outcome(call)])
        if got == expected:
            return
        attempt.references.require_repeatable(call)
        how = f"cannot be sent: {first_sentence(got.text)}" if got.raised else "gives other scores there"
        summary = f"{engine} sends it to its worker by {_pickler(engine)}, and it {how}"
        kind = "unpicklable" if got.raised else "wrong-result"
        finding = findings.make(kind, [_SENDING_TO_THE_WORKER()], summary=summary, remedy=_CURE, plan=self)
        if engine == "sglang":
            attempt.add(finding)
        else:  # the other engines can import the processor by name, or run in the caller's process
            attempt.advise(finding)

    def tell(self, finding: Finding, names: Names) -> Iterator[str]:
        yield "it is sent to a worker, which serves one request"


def _pickler(engine: str) -> str:
    return "dill" if engine == "sglang" else "pickle"


def dumped(build: Build, client: Client) -> tuple[str, bytes | Outcome | None]:
    """Return the engine's name, and the pickled processor or the error. None means that dill is missing."""
    served: Served = build()
    if not find_spec(name := _pickler(served.engine)):
        return served.engine, None
    try:
        sent = served.target
        if served.engine == "trtllm":
            takes_params = client.params and signature_of(sent).parameters
            sent = sent(**json.loads(client.params) if takes_params else {})
        return served.engine, import_module(name).dumps(sent)
    except Exception as error:
        return served.engine, outcome_of(Raised(error))


def loaded(_: Build, recipe: Recipe, engine: str, payload: bytes, call: Call) -> Outcome | None:
    """Unpickle the processor and make the call.

    Return None if that needs an engine which is not installed.
    """
    sys.path[:0] = deployed_path(recipe)
    load_factory(recipe)
    try:
        arrived: Any = import_module(_pickler(engine)).loads(payload)
    except Exception as error:
        return None if getattr(error, "name", "") in _PACKAGES else outcome_of(Raised(error))
    return outcome_of(perform(Served(engine, (lambda: arrived) if engine == "trtllm" else arrived), call))
