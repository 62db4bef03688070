"""These scenarios run logits processors under a scheduler that acts like vLLM, SGLang or TensorRT-LLM."""

from collections.abc import Iterator

from tokstress.scenarios import Plan, Subject, scenario

_ENGINE = "engine-processor"


@scenario("engine.rules")
def rules(tok: Subject) -> Iterator[Plan]:
    """Each kind of request, even one with no parameters, is served alone and held to the engine's rules.

    In vLLM a masked token must stay masked, and an argmax-invariant processor must not change the top token.
    Cure: the finding names the rule.
    """
    yield from tok.of_kind(_ENGINE).alone()


@scenario("engine.requests")
def requests(tok: Subject) -> Iterator[Plan]:
    """Requests arrive, finish, change rows, are preempted, and have drafts or beams, as the engine allows.

    Each request must get the scores that it gets alone. Cure: tokstress.offload.for_engine.
    """
    yield from tok.of_kind(_ENGINE).histories(next(tok.rounds()))


@scenario("engine.failure")
def failure(tok: Subject) -> Iterator[Plan]:
    """A request with malformed parameters, or one that fails half way, joins a good one.

    An exception that escapes the processor ends every request, and in vLLM and SGLang the server.
    Cure: tokstress.offload.for_engine, which ends only the request that failed.
    """
    yield from tok.of_kind(_ENGINE).failures()


@scenario("engine.overlap")
def overlap(tok: Subject) -> Iterator[Plan]:
    """The ids lag one step behind, as under the overlap schedulers of TensorRT-LLM and SGLang.

    The processor must give the same scores as without the lag. If it refuses to run, that is an advisory in
    TensorRT-LLM, unless this scenario is chosen by id. Cure: the finding names the engine's setting.
    """
    yield from tok.of_kind(_ENGINE).lags()


@scenario("engine.memory")
def memory(tok: Subject) -> Iterator[Plan]:
    """Thousands of requests arrive and finish.

    State that is kept by request and never freed grows for as long as the server runs. Cure: keep it by slot.
    """
    yield from tok.of_kind(_ENGINE).turnover()


@scenario("engine.worker")
def worker(tok: Subject) -> Iterator[Plan]:
    """The processor is sent to a worker as its engine would send it: by dill in SGLang, otherwise by pickle.

    Outside SGLang a failure is an advisory, unless this scenario is chosen by id.
    Cure: define the processor's class at the top level of a module.
    """
    yield from tok.of_kind(_ENGINE).deliveries()
