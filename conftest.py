"""This repository's own subjects for `pytest -m stress`: those that must pass, and those that must not."""

from importlib.metadata import version
from importlib.util import find_spec

import pytest

from tokstress._check import registry
from tokstress._check.on_demand import OnDemand
from tokstress._data.settings import Settings

pytest_plugins = ["pytester"]

RAW = "tokstress_scenarios.controls.raw"
WRAPPERS = "tokstress_scenarios.controls.wrappers"
POOLS = "tokstress_scenarios.controls.pools"
COROUTINES = "tokstress_scenarios.controls.coroutines"
STATEFUL = "tokstress_scenarios.controls.stateful"
LOGITS = "tokstress_scenarios.controls.logits"
TRAVELLERS = "tokstress_scenarios.controls.travellers"

# Before 0.23, a backend that another thread is inside raises "Already borrowed". Now it makes the call wait.
BORROWS = tuple(map(int, version("tokenizers").split(".")[:2])) < (0, 23)

# Every default scenario runs on each of these.
SOUND = [
    (f"builtin:{name}", strategy)
    for name in ("bpe", "wordpiece", "unigram")
    for strategy in ("lock", "thread-local", "queue")
]

# ruff: noqa: E501 - a table reads best with one row to a line
# Scenario, broken control, what its finding must blame, and the sound twin (a target, or a strategy).
CONTROLS = [
    ("race.truncation", f"{RAW}:shared", "backend.truncation", "queue"),
    ("race.padding", f"{RAW}:shared", "backend.padding", "queue"),
    ("race.special-tokens", f"{RAW}:shared", "backend.encode_special_tokens", "queue"),
    ("race.chat-template", f"{RAW}:shared", "backend.truncation", "queue"),
    ("race.tokenize", f"{RAW}:shared", "backend.truncation", "queue"),
    ("race.tensors", f"{RAW}:shared", "backend.padding", "queue"),
    ("race.bad-words", f"{RAW}:shared", "backend.truncation", "queue"),
    ("stress.threads", f"{RAW}:shared", "backend.", "queue"),
    ("stress.asyncio", f"{RAW}:shared", "backend.", "queue"),
    ("stress.mixed", f"{RAW}:shared", "backend.", "queue"),
    ("race.translation", f"{RAW}:translator", "cur_lang_code", "lock"),
    ("race.set-then-call", f"{RAW}:translator", "src_lang", f"{WRAPPERS}:SettingsPerThread"),
    ("race.set-then-call", f"{WRAPPERS}:pooled_by_us", "truncation_side", f"{WRAPPERS}:SettingsPerThread"),
    ("race.truncation", f"{RAW}:python_pre_tokenizer", "hang in pre_tokenize", "queue"),
    ("race.truncation", f"{WRAPPERS}:retrying", "backend.truncation", f"{WRAPPERS}:locks_everything"),
    ("race.truncation", f"{WRAPPERS}:shallow_copy_per_thread", "backend.", f"{WRAPPERS}:deep_copy_per_thread"),
    ("race.discovered", f"{WRAPPERS}:locks_only_call", "backend.truncation", f"{WRAPPERS}:locks_everything"),
    ("race.discovered", f"{WRAPPERS}:pools_some_methods", "backend.", f"{WRAPPERS}:pools_every_method"),
    ("stress.sequence", f"{WRAPPERS}:pools_a_missing_method", "batch_encode", f"{WRAPPERS}:pools_every_method"),
    ("race.first-use", f"{STATEFUL}:PublishesTooEarly", "PublishesTooEarly._prefix", "lock"),
    ("race.within-lines", f"{STATEFUL}:PassesTextThroughAQueue", "_pending", "lock"),
    ("race.two-pauses", f"{STATEFUL}:TestsAFlagAndThenSetsIt", "backend.truncation", f"{WRAPPERS}:locks_everything"),
    ("race.three-threads", f"{STATEFUL}:SharesWhenItRunsOut", "backend.truncation", f"{WRAPPERS}:pools_every_method"),
    ("race.lease", f"{STATEFUL}:leaks_out_of_a_lease", "truncation_side", f"{WRAPPERS}:pooled_by_us"),
    ("stress.sequence", f"{STATEFUL}:CachesByTextAlone", "_cache left over", f"{WRAPPERS}:pooled_by_us"),
    ("stress.processes", f"{STATEFUL}:SharesAScratchFile", "", f"{RAW}:shared"),
    ("api.agreement", f"{POOLS}:DropsOptions", "disagreement in __call__", f"{POOLS}:cache_over_pool"),
    ("api.changes", f"{POOLS}:copies_when_empty", "do not reach calls", f"{POOLS}:refuses_changes"),
    ("api.changes", f"{POOLS}:CachesForEver", "unseen by vocab", f"{POOLS}:cache_over_pool"),
    ("api.changes", f"{WRAPPERS}:locks_everything", "do not reach calls", f"{POOLS}:pool_over_cache"),
    ("api.save", f"{POOLS}:swaps_the_class", "saved class name", f"{WRAPPERS}:pooled_by_us"),
    ("api.processor", f"{POOLS}:ProcessorKeepsTheOriginal", "backend.truncation", f"{POOLS}:safe_processor"),
    ("api.processor", f"{POOLS}:DropsOptions", "processor:call", f"{WRAPPERS}:pooled_by_us"),
    ("memory.burst", f"{POOLS}:copies_when_empty", "copies", f"{WRAPPERS}:deep_copy_per_thread"),
    ("memory.thread-churn", f"{POOLS}:keeps_dead_threads_copies", "copies", f"{WRAPPERS}:deep_copy_per_thread"),
    ("asyncio.stall", f"{COROUTINES}:EncodesOnTheLoop", "event loop", f"{COROUTINES}:async_tokenizer"),
    ("asyncio.cancel", f"{COROUTINES}:LockAroundToThread", "work of a cancelled task", f"{COROUTINES}:async_tokenizer"),
    ("asyncio.cancel", f"{COROUTINES}:PoolThatRunsDry", "cancelled task held", f"{COROUTINES}:async_tokenizer"),
    ("pickle.multiprocessing", f"{TRAVELLERS}:holds_a_local_class", "tokenizer.tokenizer.__class__", f"{TRAVELLERS}:Holder"),
    ("pickle.cloudpickle", f"{TRAVELLERS}:caches_in_a_local_class", "tokenizer.__class__.lowered", f"{TRAVELLERS}:CachesAtTheTopLevel"),
    ("pickle.protocols", f"{TRAVELLERS}:HoldsALock", "tokenizer._lock", f"{TRAVELLERS}:RemakesItsLock"),
    ("pickle.dataloader", f"{TRAVELLERS}:HoldsALock", "tokenizer._lock", f"{TRAVELLERS}:RemakesItsLock"),
    ("pickle.protocols", f"{TRAVELLERS}:ComesBackAsNone", "tokenizer", f"{TRAVELLERS}:Holder"),
    ("pickle.deepcopy", f"{TRAVELLERS}:drops_what_was_set", "tokenizer.prefix", f"{TRAVELLERS}:keeps_what_was_set"),
    ("pickle.protocols", f"{TRAVELLERS}:backend_that_splits_special_tokens", "tokenizer.encode_special_tokens", "queue"),
    ("pickle.drift", f"{RAW}:shared", "settings left behind", "queue"),
    ("pickle.deepcopy", f"{RAW}:python_pre_tokenizer", "tokenizer._tokenizer.pre_tokenizer", f"{TRAVELLERS}:AttachesItsPreTokenizerAgain"),
    ("pickle.interpreter", f"{TRAVELLERS}:from_downloaded_code", "tokenizer.__class__", f"{TRAVELLERS}:downloaded_code_by_value"),
    ("pickle.thread-safety", f"{TRAVELLERS}:TravelsWithoutItsLock", "not thread-safe", f"{TRAVELLERS}:RemakesItsLock"),
    ("fork.after-use", f"{TRAVELLERS}:OnAThreadOfItsOwn", "hang in encode", f"{TRAVELLERS}:StartsAfreshInTheChild"),
    ("fork.parallel", f"{RAW}:shared", "hang in _", "queue"),
    ("fork.busy", f"{TRAVELLERS}:RemakesItsLock", "hang in encode", "queue"),
    ("fork.busy", f"{RAW}:shared", "a fork shares" if BORROWS else "hang in set_truncation_and_padding", "lock"),
    ("logits.batch", f"{LOGITS}:OneMatcherForAllRows", "between rows", f"{LOGITS}:Sound"),
    ("logits.requests", f"{LOGITS}:shallow_copy", "between requests", f"{LOGITS}:StateFollowsTheRow"),
    ("logits.beams", f"{LOGITS}:StateFollowsTheRow", "follows the row", f"{LOGITS}:Sound"),
    ("logits.width", f"{LOGITS}:StopsAtTheVocabulary", "past the vocabulary", f"{LOGITS}:Sound"),
    ("logits.layout", f"{LOGITS}:TakesItForFlatMemory", "not contiguous", f"{LOGITS}:Sound"),
    ("logits.dtype", f"{LOGITS}:AddsAFloat32Mask", "not float32", f"{LOGITS}:Sound"),
    ("logits.memory", f"{LOGITS}:KeepsEveryMask", "KeepsEveryMask._masks", f"{LOGITS}:KeepsSomeMasks"),
    ("logits.cache-keys", f"{LOGITS}:KeyedByAHash", "by a hash alone", f"{LOGITS}:KeepsSomeMasks"),
    ("logits.cost", f"{LOGITS}:StartsOverAtEachStep", "grows with the sequence", f"{LOGITS}:Sound"),
    ("logits.race", f"{LOGITS}:SharesItsMaskBuffer", "SharesItsMaskBuffer._buffer", f"{LOGITS}:Sound"),
    ("logits.race", f"{LOGITS}:BansWords", "backend.truncation", f"{LOGITS}:bans_words_through_a_pool"),
    ("logits.threads", f"{LOGITS}:shallow_copy", "_by_row", f"{LOGITS}:Sound"),
    ("logits.asyncio", f"{LOGITS}:shallow_copy", "_by_row", f"{LOGITS}:Sound"),
    ("logits.mixed", f"{LOGITS}:shallow_copy", "_by_row", f"{LOGITS}:Sound"),
    ("logits.processes", f"{LOGITS}:SharesAFileBetweenProcesses", "", f"{LOGITS}:Sound"),
    ("offload.graphs", f"{LOGITS}:MasksRowByRowOnTheDevice", "for each row", f"{LOGITS}:row_by_row_offloaded"),
    ("offload.tokens", f"{LOGITS}:MasksACopy", "other tokens on the device", f"{LOGITS}:Sound"),
    ("pickle.cloudpickle", f"{LOGITS}:HoldsAMatcher", "processor.matcher", f"{LOGITS}:guided"),
    ("pickle.protocols", f"{LOGITS}:StartsOverInItsCopy", "processor._by_row", f"{LOGITS}:StateFollowsTheRow"),
]  # fmt: skip


def pytest_configure(config):
    config.addinivalue_line("markers", "stress: a tokstress scenario on one subject")


def _short(target):
    return target.rpartition(":")[2]


def _case(scenario, values, name):
    needs_torch = scenario.startswith(("logits.", "offload.", "pickle.dataloader")) or LOGITS in values[1]
    marks = [pytest.mark.torch, pytest.mark.skipif(not find_spec("torch"), reason="needs torch")]
    return pytest.param(values, id=f"{scenario}-{name}", marks=marks * needs_torch)


def pytest_generate_tests(metafunc):
    if "sound" in metafunc.fixturenames:
        ids = [each.id for each in registry.select([]) if not each.id.startswith(("logits.", "offload."))]
        cases = [_case(id, (id, t, s), f"{_short(t)}-{s}") for t, s in SOUND for id in ids]
        metafunc.parametrize("sound", cases)
    if "control" in metafunc.fixturenames:
        metafunc.parametrize("control", [_case(row[0], row, _short(row[1])) for row in CONTROLS])


@pytest.fixture
def where_it_borrows():
    if not BORROWS:
        pytest.skip('this version of tokenizers never raises "Already borrowed"')


@pytest.fixture(scope="session")
def controlled_scenarios():
    return {scenario for scenario, *_ in CONTROLS}


@pytest.fixture(scope="session")
def on_demand():
    runs = OnDemand(Settings(timeout=5))
    yield runs
    runs.close()
