"""This repository's own subjects for `pytest -m stress`: those that must pass, and those that must not."""

from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

import pytest

from tokstress._core.settings import Settings
from tokstress._core.subject import STRATEGIES
from tokstress._run import discovery
from tokstress._run.loop import OnDemand
from tokstress._run.targets import recipe_for

pytest_plugins = ["pytester"]

RAW = "tokstress_scenarios.controls.raw"
WRAPPERS = "tokstress_scenarios.controls.wrappers"
POOLS = "tokstress_scenarios.controls.pools"
COROUTINES = "tokstress_scenarios.controls.coroutines"
STATEFUL = "tokstress_scenarios.controls.stateful"
LOGITS = "tokstress_scenarios.controls.logits"
ENGINES = "tokstress_scenarios.controls.engines"
SERVICES = "tokstress_scenarios.controls.services"
SWAPS = "tokstress_scenarios.controls.swaps"
REQUESTS = "tokstress_scenarios.controls.requests"
ARGUMENTS = "tokstress_scenarios.controls.arguments"
TRAVELLERS = "tokstress_scenarios.controls.travellers"

LIBRARIES = {"dill": "dill", "joblib": "joblib", "datasets": "datasets", "ray": "ray", "dask": "distributed"}
"""Each transport's module. They are installed where torch is."""

# Before 0.23, a backend that another thread is inside raises "Already borrowed". Now it makes the call wait.
BORROWS = tuple(map(int, version("tokenizers").split(".")[:2])) < (0, 23)

# These are for what no tokenizer has, or have tests of their own. Every other default scenario runs on SOUND.
_NOT_FOR_A_POOL = {"race.first-writes", "race.streams", "race.handouts", "api.getters", "pickle.copy"}
_NOT_FOR_A_POOL |= {"race.eviction", "asyncio.stall", "asyncio.overlap", "asyncio.cancel"}
_NOT_FOR_A_POOL |= {f"pickle.{each}" for each in LIBRARIES}
SOUND = [
    (f"builtin:{name}", strategy)
    for name in ("bpe", "wordpiece", "unigram")
    for strategy in ("lock", "thread-local", "queue")
] + [("builtin:bpe", "fast"), ("builtin:bpe", "protect")]


# ruff: noqa: E501 - a table reads best with one row to a line
class Control(NamedTuple):
    fault: str
    """Its kind in docs/detection.md, if it is of one."""
    scenario: str
    broken: str
    blamed: str
    """What the finding's cause must hold."""
    twin: str
    """A sound target, or a strategy that cures the broken one."""

    def recipe(self, *, sound=False):
        target, strategy = (self.twin, "none") if sound else (self.broken, "none")
        if target in STRATEGIES:
            target, strategy = self.broken, target
        # Only a declared constraint is held to a width; the controls' grammar has 96 tokens.
        vocab_size = 96 if self.scenario == "logits.width" else None
        params = [{"ban": [5]}, {"ban": [9], "until": 6}] * self.scenario.startswith("engine.")
        against = {"parity.texts": "builtin:unigram"}.get(self.scenario, "builtin:bpe")
        against = against if self.scenario.startswith("parity.") else None
        requests = target.partition(":")[0] if self.scenario.startswith("requests.") else None
        options = {"vocab_size": vocab_size, "params": params, "against": against, "requests": requests}
        return recipe_for(target, strategy, **options)


_TABLE = [
    ("T1", "race.truncation", f"{RAW}:shared", "backend.truncation", "queue"),
    ("T2", "race.padding", f"{RAW}:shared", "backend.padding", "queue"),
    ("T3", "race.special-tokens", f"{RAW}:shared", "backend.encode_special_tokens", "queue"),
    ("T4", "race.chat-template", f"{RAW}:shared", "backend.truncation", "queue"),
    ("T5", "race.tokenize", f"{RAW}:shared", "backend.truncation", "queue"),
    ("T6", "race.tensors", f"{RAW}:shared", "backend.padding", "queue"),
    ("T10", "race.bad-words", f"{RAW}:shared", "backend.truncation", "queue"),
    ("T1", "stress.threads", f"{RAW}:shared", "backend.", "queue"),
    ("T1", "stress.asyncio", f"{RAW}:shared", "backend.", "queue"),
    ("T1", "stress.mixed", f"{RAW}:shared", "backend.", "queue"),
    ("T7", "race.translation", f"{RAW}:translator", "cur_lang_code", "lock"),
    ("T9", "race.set-then-call", f"{RAW}:translator", "src_lang", f"{WRAPPERS}:SettingsPerThread"),
    ("T9", "race.set-then-call", f"{WRAPPERS}:pooled_by_us", "truncation_side", f"{WRAPPERS}:SettingsPerThread"),
    ("T8", "race.truncation", f"{RAW}:python_pre_tokenizer", "hang in pre_tokenize", "queue"),
    ("W1", "race.truncation", f"{WRAPPERS}:retrying", "backend.truncation", f"{WRAPPERS}:locks_everything"),
    ("W2", "race.truncation", f"{WRAPPERS}:shallow_copy_per_thread", "backend.", f"{WRAPPERS}:deep_copy_per_thread"),
    ("W3", "race.discovered", f"{WRAPPERS}:locks_only_call", "backend.truncation", f"{WRAPPERS}:locks_everything"),
    ("W4", "race.discovered", f"{WRAPPERS}:pools_some_methods", "backend.", f"{WRAPPERS}:pools_every_method"),
    ("W4", "stress.sequence", f"{WRAPPERS}:pools_a_missing_method", "batch_encode", f"{WRAPPERS}:pools_every_method"),
    ("", "race.first-use", f"{STATEFUL}:PublishesTooEarly", "PublishesTooEarly._prefix", "lock"),
    ("", "race.eviction", f"{STATEFUL}:EvictsWithoutALock", "keeps for the next", f"{STATEFUL}:EvictsUnderALock"),
    ("", "race.within-lines", f"{STATEFUL}:PassesTextThroughAQueue", "_pending", "lock"),
    ("", "race.two-pauses", f"{STATEFUL}:TestsAFlagAndThenSetsIt", "backend.truncation", f"{WRAPPERS}:locks_everything"),
    ("", "race.three-threads", f"{STATEFUL}:SharesWhenItRunsOut", "backend.truncation", f"{WRAPPERS}:pools_every_method"),
    ("T9", "race.lease", f"{STATEFUL}:leaks_out_of_a_lease", "truncation_side", f"{WRAPPERS}:pooled_by_us"),
    ("", "stress.sequence", f"{STATEFUL}:CachesByTextAlone", "_cache left over", f"{WRAPPERS}:pooled_by_us"),
    ("", "api.cache-keys", f"{STATEFUL}:CachesByTidiedText", "_cache left over", f"{STATEFUL}:EvictsUnderALock"),
    ("", "stress.sequence", f"{RAW}:translator", "left over", "queue"),
    ("", "stress.processes", f"{STATEFUL}:SharesAScratchFile", "what processes share", f"{RAW}:shared"),
    ("", "api.agreement", f"{POOLS}:DropsOptions", "disagreement in __call__", f"{POOLS}:cache_over_pool"),
    ("W5", "api.changes", f"{POOLS}:copies_when_empty", "do not reach calls", f"{POOLS}:refuses_changes"),
    ("W9", "api.changes", f"{POOLS}:CachesForEver", "unseen by vocab", f"{POOLS}:cache_over_pool"),
    ("W5", "api.changes", f"{WRAPPERS}:locks_everything", "do not reach calls", f"{POOLS}:pool_over_cache"),
    ("W5", "api.racing-changes", f"{POOLS}:ChangesACopyAndSwapsIt", "two changes", f"{WRAPPERS}:locks_everything"),
    ("W9", "api.racing-changes", f"{POOLS}:CachesWhatItReadBeforeAChange", "beside a call", f"{POOLS}:cache_over_pool"),
    ("", "api.results", f"{POOLS}:HandsOutItsCachedList", "callers share", f"{POOLS}:cache_over_pool"),
    ("", "api.arguments", f"{STATEFUL}:EditsTheSystemMessage", "the arguments of apply_chat_template", f"{STATEFUL}:EditsItsOwnCopy"),
    ("", "stress.sequence", f"{STATEFUL}:KeepsAnOptionOnAClass", "_Defaults.options left over", f"{STATEFUL}:MergesOptionsIntoACopy"),
    ("", "race.first-use", f"{STATEFUL}:WritesItsCacheInPlace", "a file", f"{STATEFUL}:ReplacesItsCacheWhole"),
    ("W7", "api.save", f"{POOLS}:swaps_the_class", "saved class name", f"{WRAPPERS}:pooled_by_us"),
    ("W8", "api.processor", f"{POOLS}:ProcessorKeepsTheOriginal", "backend.truncation", f"{POOLS}:safe_processor"),
    ("W8", "api.processor", f"{POOLS}:DropsOptions", "processor:call", f"{WRAPPERS}:pooled_by_us"),
    ("W6", "memory.burst", f"{POOLS}:copies_when_empty", "copies", f"{WRAPPERS}:deep_copy_per_thread"),
    ("W6", "memory.thread-churn", f"{POOLS}:keeps_dead_threads_copies", "copies", f"{WRAPPERS}:deep_copy_per_thread"),
    ("A1", "asyncio.stall", f"{COROUTINES}:EncodesOnTheLoop", "event loop", f"{COROUTINES}:async_tokenizer"),
    ("A2", "asyncio.cancel", f"{COROUTINES}:LockAroundToThread", "work of a cancelled task", f"{COROUTINES}:async_tokenizer"),
    ("A3", "asyncio.cancel", f"{COROUTINES}:PoolThatRunsDry", "cancelled task held", f"{COROUTINES}:async_tokenizer"),
    ("P1", "pickle.multiprocessing", f"{TRAVELLERS}:holds_a_local_class", "tokenizer.tokenizer.__class__", f"{TRAVELLERS}:Holder"),
    ("P2", "pickle.cloudpickle", f"{TRAVELLERS}:caches_in_a_local_class", "tokenizer.__class__.lowered", f"{TRAVELLERS}:CachesAtTheTopLevel"),
    ("P3", "pickle.protocols", f"{TRAVELLERS}:HoldsALock", "tokenizer._lock", f"{TRAVELLERS}:RemakesItsLock"),
    ("P3", "pickle.dataloader", f"{TRAVELLERS}:HoldsALock", "tokenizer._lock", f"{TRAVELLERS}:RemakesItsLock"),
    ("P4", "pickle.protocols", f"{TRAVELLERS}:ComesBackAsNone", "tokenizer", f"{TRAVELLERS}:Holder"),
    ("P4", "pickle.deepcopy", f"{TRAVELLERS}:drops_what_was_set", "tokenizer.prefix", f"{TRAVELLERS}:keeps_what_was_set"),
    ("P5", "pickle.protocols", f"{TRAVELLERS}:backend_that_splits_special_tokens", "tokenizer.encode_special_tokens", "queue"),
    ("P6", "pickle.drift", f"{RAW}:shared", "settings left behind", "queue"),
    ("P7", "pickle.deepcopy", f"{RAW}:python_pre_tokenizer", "tokenizer._tokenizer.pre_tokenizer", f"{TRAVELLERS}:AttachesItsPreTokenizerAgain"),
    ("P8", "pickle.interpreter", f"{TRAVELLERS}:from_downloaded_code", "tokenizer.__class__", f"{TRAVELLERS}:downloaded_code_by_value"),
    ("", "pickle.thread-safety", f"{TRAVELLERS}:TravelsWithoutItsLock", "not thread-safe", f"{TRAVELLERS}:RemakesItsLock"),
    ("P10", "fork.after-use", f"{TRAVELLERS}:OnAThreadOfItsOwn", "hang in encode", f"{TRAVELLERS}:StartsAfreshInTheChild"),
    ("P10", "fork.parallel", f"{RAW}:shared", "hang in _", "queue"),
    ("P10", "fork.busy", f"{TRAVELLERS}:RemakesItsLock", "hang in encode", "queue"),
    ("P10", "fork.busy", f"{RAW}:shared", "a fork shares" if BORROWS else "hang in set_truncation_and_padding", "lock"),
    ("P10", "fork.busy", f"{POOLS}:waits_for_one_of_two_copies", "hang in ", f"{POOLS}:cache_over_pool"),
    ("L1", "logits.batch", f"{LOGITS}:OneMatcherForAllRows", "between rows", f"{LOGITS}:Sound"),
    ("L1", "logits.requests", f"{LOGITS}:shallow_copy", "between requests", f"{LOGITS}:StateFollowsTheRow"),
    ("L2", "logits.beams", f"{LOGITS}:StateFollowsTheRow", "follows the row", f"{LOGITS}:Sound"),
    ("L2", "logits.beams", f"{LOGITS}:EndsWithAPhrase", "follows the row", f"{LOGITS}:FindsItsPhraseInTheIds"),
    ("L3", "logits.width", f"{LOGITS}:StopsAtTheVocabulary", "past the vocabulary", f"{LOGITS}:Sound"),
    ("L4", "logits.layout", f"{LOGITS}:TakesItForFlatMemory", "not contiguous", f"{LOGITS}:Sound"),
    ("L5", "logits.dtype", f"{LOGITS}:AddsAFloat32Mask", "not float32", f"{LOGITS}:Sound"),
    ("L6", "logits.memory", f"{LOGITS}:KeepsEveryMask", "KeepsEveryMask._masks", f"{LOGITS}:KeepsSomeMasks"),
    ("L7", "logits.cache-keys", f"{LOGITS}:KeyedByAHash", "by a hash alone", f"{LOGITS}:KeepsSomeMasks"),
    ("L7", "logits.cost", f"{LOGITS}:StartsOverAtEachStep", "grows with the sequence", f"{LOGITS}:Sound"),
    ("", "logits.race", f"{LOGITS}:SharesItsMaskBuffer", "SharesItsMaskBuffer._buffer", f"{LOGITS}:Sound"),
    ("T10", "logits.race", f"{LOGITS}:BansWords", "backend.truncation", f"{LOGITS}:bans_words_through_a_pool"),
    ("L1", "logits.threads", f"{LOGITS}:shallow_copy", "_by_row", f"{LOGITS}:Sound"),
    ("L1", "logits.asyncio", f"{LOGITS}:shallow_copy", "_by_row", f"{LOGITS}:Sound"),
    ("L1", "logits.mixed", f"{LOGITS}:shallow_copy", "_by_row", f"{LOGITS}:Sound"),
    ("", "logits.processes", f"{LOGITS}:SharesAFileBetweenProcesses", "what processes share", f"{LOGITS}:Sound"),
    ("L8", "offload.graphs", f"{LOGITS}:MasksRowByRowOnTheDevice", "for each row", f"{LOGITS}:row_by_row_offloaded"),
    ("", "offload.tokens", f"{LOGITS}:MasksACopy", "other tokens on the device", f"{LOGITS}:Sound"),
    ("P9", "pickle.cloudpickle", f"{LOGITS}:HoldsAMatcher", "processor.matcher", f"{LOGITS}:guided"),
    ("P9", "pickle.protocols", f"{LOGITS}:StartsOverInItsCopy", "processor._by_row", f"{LOGITS}:StateFollowsTheRow"),
    ("O1", "race.discovered", f"{SERVICES}:splitter_beside_an_embedder", "backend.truncation", "queue"),
    ("O2", "race.handouts", f"{SERVICES}:HandsOutOneDetokenizer", "_Detokenizer._ids", f"{SERVICES}:KeepsRequestsApart"),
    ("O2", "race.streams", f"{SERVICES}:KeepsItsPositionOnSelf", "._position", f"{SERVICES}:KeepsRequestsApart"),
    ("W5", "api.edits", f"{POOLS}:LendsTheOriginalsList", "edits in place", f"{POOLS}:cache_over_pool"),
    ("", "api.getters", f"{SERVICES}:HasAGetterThatSets", "_lowercase left over", f"{SERVICES}:KeepsRequestsApart"),
    ("", "api.interrupts", f"{SERVICES}:ReleasesOnErrorsAlone", "interrupted call held", f"{WRAPPERS}:locks_everything"),
    ("", "api.interrupts", f"{RAW}:translator", "left by an interrupt", "queue"),
    ("", "race.first-writes", f"{SERVICES}:BuildsTwice", "BuildsTwice._prefix", f"{STATEFUL}:EvictsUnderALock"),
    ("", "race.first-writes", f"{LOGITS}:builds_twice", "._banned", f"{LOGITS}:builds_once"),
    ("L6", "race.eviction", f"{LOGITS}:EvictsMasksWithoutALock", "keeps for the next", f"{LOGITS}:KeepsSomeMasks"),
    ("L1", "pickle.copy", f"{LOGITS}:StateFollowsTheRow", "_by_row that a shallow copy", f"{LOGITS}:CopiesItsMatcher"),
    *(("P3", f"pickle.{each}", f"{TRAVELLERS}:HoldsAGenerator", "tokenizer._numbers", f"{TRAVELLERS}:RemakesItsLock") for each in LIBRARIES if each != "datasets"),
    ("P6", "pickle.datasets", f"{STATEFUL}:CachesByTextAlone", "bytes that drift", f"{RAW}:shared"),
    ("E1", "engine.requests", f"{ENGINES}:ClearsNoSlot", "ClearsNoSlot.params after a request has finished", f"{ENGINES}:Vllm"),
    ("E2", "engine.requests", f"{ENGINES}:LooksUpByRow", "LooksUpByRow.params", f"{ENGINES}:AdaptedVllm"),
    ("E3", "engine.requests", f"{ENGINES}:SkipsDrafts", "with draft rows", f"{ENGINES}:Vllm"),
    ("E4", "engine.requests", f"{ENGINES}:TakesOutputForPrompt", "after a preemption", f"{ENGINES}:Vllm"),
    ("E4", "engine.requests", f"{ENGINES}:CountsAgain", "CountsAgain.rows after a", f"{ENGINES}:VllmV1"),
    ("E6", "engine.requests", f"{ENGINES}:MovesOneWay", "after rows change places", f"{ENGINES}:AdaptedVllmV1"),
    ("E7", "engine.requests", f"{ENGINES}:MovesFirst", "MovesFirst.rows", f"{ENGINES}:VllmV1"),
    ("E8", "engine.requests", f"{ENGINES}:WaitsForARemoval", "WaitsForARemoval.rows after", f"{ENGINES}:VllmV1"),
    ("E9", "engine.requests", f"{ENGINES}:UsesTheFirstRows", "between the requests of a batch", f"{ENGINES}:Sglang"),
    ("E10", "engine.requests", f"{ENGINES}:CountsOnTheObject", "CountsOnTheObject.steps", f"{ENGINES}:Trtllm"),
    ("E10", "engine.requests", f"{ENGINES}:CountsForAllBeams", "with beams", f"{ENGINES}:AdaptedTrtllm"),
    ("E5", "engine.rules", f"{ENGINES}:AssignsAScore", "a masked token", f"{ENGINES}:Vllm"),
    ("", "engine.rules", f"{ENGINES}:ClaimsToKeepTheLeader", "is_argmax_invariant", f"{ENGINES}:VllmV1"),
    ("", "engine.failure", f"{ENGINES}:AdmitsAnything", "one request's failure", f"{ENGINES}:Vllm"),
    ("", "engine.failure", f"{ENGINES}:RaisesHalfWay", "one request's failure", f"{ENGINES}:AdaptedVllm"),
    ("", "engine.failure", f"{ENGINES}:LetsAnErrorOut", "one request's failure", f"{ENGINES}:AdaptedSglang"),
    ("", "engine.overlap", f"{ENGINES}:BansARepeat", "ids that lag", f"{ENGINES}:Trtllm"),
    ("", "engine.overlap", f"{ENGINES}:IgnoresTheUncommitted", "ids that lag", f"{ENGINES}:AdaptedSglang"),
    ("E11", "engine.memory", f"{ENGINES}:RemembersEveryRequest", "RemembersEveryRequest.seen", f"{ENGINES}:Trtllm"),
    ("", "engine.worker", f"{ENGINES}:set_on_the_class", "the way to the worker", f"{ENGINES}:AdaptedSglang"),
    ("", "parity.texts", f"{SWAPS}:skips_normalisation", "text that the reference normalises", "builtin:unigram"),
    ("", "parity.options", f"{SWAPS}:IgnoresAnOption", "after a call with other options", f"{SWAPS}:KeysByEveryOption"),
    ("", "parity.histories", f"{SWAPS}:CachesPrefixes", "after an earlier text", f"{SWAPS}:CachesUpToASpecialToken"),
    ("", "parity.changes", f"{SWAPS}:OutlivesAChange", "after add_tokens", f"{SWAPS}:KeysByEveryOption"),
    ("R1", "requests.cancel", f"{REQUESTS}.batching:AnswersACancelledCaller", "InvalidStateError in _deliver", f"{REQUESTS}.batching:SkipsACancelledCaller"),
    ("R2", "requests.overlap", f"{REQUESTS}.thinking:KeepsThePhaseOnSelf", "KeepsThePhaseOnSelf.is_thinking", f"{REQUESTS}.thinking:KeepsThePhaseForEachRequest"),
    ("R3", "requests.repeat", f"{REQUESTS}.images:MarksBeforeItChecks", "_sent left over", f"{REQUESTS}.images:MarksOnceItIsSent"),
    ("R4", "stress.sequence", f"{ARGUMENTS}:KeepsAnImageLimit", "size left over", f"{ARGUMENTS}:CopiesItsImageLimit"),
    ("R5", "pickle.deepcopy", f"{TRAVELLERS}:DetachesItsPreTokenizer", "harms the original", f"{TRAVELLERS}:LeavesItsPreTokenizerOn"),
    ("R6", "stress.sequence", f"{ARGUMENTS}:KeepsAFieldOfARequest", "_defaults left over", f"{ARGUMENTS}:CopiesItsDefaults"),
    ("R7", "stress.sequence", f"{ARGUMENTS}:KeepsANestedOption", "defaults left over", f"{ARGUMENTS}:CopiesNestedOptions"),
    ("R8", "logits.beams", f"{LOGITS}:IsArmedByARareToken", "follows the row", f"{LOGITS}:FindsTheRareTokenInTheIds"),
    ("A4", "asyncio.overlap", f"{COROUTINES}:KeepsItsTextAcrossAnAwait", "._text", f"{COROUTINES}:KeepsItsTextInALocal"),
    ("A5", "asyncio.overlap", f"{COROUTINES}:CountsOnTheLoop", "backend.truncation", "queue"),
    ("W10", "race.truncation", f"{STATEFUL}:GoesOnWithoutItsLock", "backend.truncation", f"{STATEFUL}:RaisesWithoutItsLock"),
]  # fmt: skip
CONTROLS = [Control(*row) for row in _TABLE]


def pytest_configure(config):
    config.addinivalue_line("markers", "stress: a tokstress scenario on one subject")


def _short(target):
    return target.rpartition(":")[2]


def _case(scenario, target, values, name, *, is_full=False):
    needs_torch = (
        scenario.startswith(("logits.", "engine.", "offload.", "pickle.dataloader")) or LOGITS in target
    )
    needed = LIBRARIES.get(scenario.removeprefix("pickle."), "torch" * needs_torch)
    marks = needed and [
        pytest.mark.torch,
        pytest.mark.skipif(not find_spec(needed), reason=f"needs {needed}"),
    ]
    return pytest.param(
        values, id=f"{scenario}-{name}", marks=[*(marks or ()), *[pytest.mark.full] * is_full]
    )


def _sound_cases():
    """Each scenario on each sound subject that it applies to. CI takes one subject for each, in turn."""
    others = ("logits.", "engine.", "offload.", "parity.", "requests.")
    ids = [e.id for e in discovery.select([]) if not e.id.startswith(others) and e.id not in _NOT_FOR_A_POOL]
    subjects = {id: [each for each in SOUND if _applies(id, *each)] for id in ids}
    in_ci = {id: subjects[id][turn % len(subjects[id])] for turn, id in enumerate(ids)}
    for target, strategy in SOUND:  # by subject, so that each is built once
        for id in (each for each in ids if (target, strategy) in subjects[each]):
            is_in_ci = id == "race.truncation" or in_ci[id] == (target, strategy)
            name = f"{_short(target)}-{strategy}"
            yield _case(id, target, (id, target, strategy), name, is_full=not is_in_ci)


def _applies(scenario, target, strategy):
    if strategy == "protect" and scenario in ("api.agreement", "api.processor"):
        return False  # it is the tokenizer itself, and wraps none to agree with
    if scenario == "race.chat-template":  # only this one has a template
        return target == "builtin:bpe"
    if strategy == "protect" and scenario in ("race.lease", "pickle.drift"):
        return False  # it has no leases, and leaves a call's settings on the backend as transformers does
    # A strategy pickles in one way, whatever the vocabulary.
    return not scenario.startswith("pickle.") or target == "builtin:bpe" or strategy == "queue"


def pytest_generate_tests(metafunc):
    if "sound" in metafunc.fixturenames:
        metafunc.parametrize("sound", list(_sound_cases()))
    if "control" in metafunc.fixturenames:
        cases = [_case(each.scenario, each.broken, each, _short(each.broken)) for each in CONTROLS]
        metafunc.parametrize("control", cases)


@pytest.fixture
def where_it_borrows():
    if not BORROWS:
        pytest.skip('this version of tokenizers never raises "Already borrowed"')


@pytest.fixture(scope="session")
def controlled_scenarios():
    return {each.scenario for each in CONTROLS}


@pytest.fixture(scope="session")
def on_demand():
    runs = OnDemand(Settings(timeout=5))
    yield runs
    runs.close()
