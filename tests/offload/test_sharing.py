"""Threads, pickles, forks and bounds."""

import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import cloudpickle
import pytest

pytest.importorskip("torch")
pytest.importorskip("llguidance")

import torch
from offload_loops import SCHEMA, WIDTH, Person, allowed, distilgpt2, generate, sample

from tokstress.offload import BadWords, CpuOffload, Guided, _grammar, _masks
from tokstress.wrappers import make_thread_safe

pytestmark = pytest.mark.torch


@pytest.fixture
def _eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@contextmanager
def in_the_background(work):
    done = threading.Event()

    def repeat():
        while not done.is_set():
            work()

    with ThreadPoolExecutor(2) as threads:
        futures = [threads.submit(repeat) for _ in range(2)]
        try:
            yield
        finally:
            done.set()
    for future in futures:
        future.result()


def decode(processor, ids, steps):
    for _ in range(steps):
        scores = torch.randn(len(ids), WIDTH, generator=torch.Generator().manual_seed(ids.shape[1]))
        ids = torch.cat([ids, processor(ids, scores).argmax(-1, keepdim=True)], dim=1)
    return ids


MAKERS = {
    "guided": lambda tok: Guided.json_schema(tok, SCHEMA),
    "offload": lambda tok: CpuOffload([BadWords(tok, ["true"]), Guided.json_schema(tok, SCHEMA)]),
    "per row": lambda tok: CpuOffload.per_row([[Guided.json_schema(tok, SCHEMA)], [BadWords(tok, ["a"])]]),
}
PROMPTS = torch.tensor([[1, 2], [3, 4]])


@pytest.mark.usefixtures("_eager_switching")
def test_threads_that_share_one_instance_by_the_row_each_get_their_own_masks(tok):
    expected = [sample(Guided.json_schema(tok, SCHEMA), tok, seed % 12) for seed in range(48)]
    shared = Guided.json_schema(tok, SCHEMA)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda seed: sample(shared, tok, seed % 12), range(48))) == expected


@pytest.mark.usefixtures("_eager_switching")
def test_of_threads_that_share_one_instance_with_different_prompts_one_is_served(tok):
    def attempt(prompt):
        try:
            return decode(shared, PROMPTS + 10 * prompt, 20)[:, 2:].tolist()
        except ValueError as error:
            return "serves one request" in str(error)

    expected = decode(Guided.json_schema(tok, SCHEMA), PROMPTS, 20)[:, 2:].tolist()
    for _ in range(10):
        shared = Guided.json_schema(tok, SCHEMA)
        with ThreadPoolExecutor(4) as threads:
            assert [each for each in threads.map(attempt, range(4)) if each is not True] == [expected]


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: pickle.loads(cloudpickle.dumps(x))],
)
def test_a_copy_made_mid_generation_goes_on_as_the_original_does(tok, maker, clone):
    original = MAKERS[maker](make_thread_safe(tok))
    begun = decode(original, PROMPTS, 12)
    twin = clone(original)
    expected = decode(MAKERS[maker](tok), PROMPTS, 40)
    assert torch.equal(decode(original, begun, 28), expected)
    assert torch.equal(decode(twin, begun, 28), expected)


def test_shallow_copies_of_an_unused_instance_serve_different_requests(tok):
    pattern = Guided.json_schema(tok, SCHEMA)
    for prompts in (PROMPTS, PROMPTS[:, :1] + 5):
        expected = decode(Guided.json_schema(tok, SCHEMA), prompts, 9)
        assert torch.equal(decode(copy.copy(pattern), prompts, 9), expected)


def test_an_unrelated_interpreter_resumes_without_transformers(tok):
    jobs = [(each, decode(each, PROMPTS, 12)) for each in (make(tok) for make in MAKERS.values())]
    script = f"""if True:
        import pickle, sys, torch
        jobs = pickle.load(sys.stdin.buffer)
        print([each(ids, torch.zeros(2, {WIDTH})).isfinite().tolist() for each, ids in jobs])
        assert not {{"transformers", "pytest", "hypothesis", "tokstress._engine"}} & set(sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(jobs), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    expected = [each(ids, torch.zeros(2, WIDTH)).isfinite().tolist() for each, ids in jobs]
    assert done.stdout.decode().strip() == str(expected)


def test_a_pickle_holds_no_masks_and_less_than_the_tokenizer(tok):
    guided = Guided.json_schema(tok, SCHEMA)
    before = pickle.dumps(guided)
    sample(guided, tok, seed=0)
    assert pickle.dumps(guided) == before
    assert len(before) < len(pickle.dumps(tok)) / 3


@pytest.mark.usefixtures("_eager_switching")
def test_it_pickles_while_other_threads_call_it(tok):
    shared = Guided.json_schema(tok, SCHEMA)
    expected = decode(Guided.json_schema(tok, SCHEMA), PROMPTS, 6)
    with in_the_background(lambda: decode(shared, PROMPTS, 30)):
        for _ in range(60):
            assert torch.equal(decode(pickle.loads(pickle.dumps(shared)), PROMPTS, 6), expected)


def in_a_fork(is_right):
    pid = os.fork()
    if not pid:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(0 if is_right() else 1)
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_a_cache_is_locked_goes_on(tok):
    expected = sample(Guided.json_schema(tok, SCHEMA), tok, seed=0)
    with _masks.cache._lock, _grammar._compiled._lock:
        assert in_a_fork(lambda: sample(Guided.json_schema(tok, SCHEMA), tok, seed=0) == expected) == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_threads_are_inside_the_engine_goes_on(tok):
    # Each state of this regex is new and slow, so the threads are nearly always under the engine's own lock.
    pattern = "[a-z ]*e[a-z ]{60}"
    mine, letters = Guided.regex(tok, pattern), tok.encode("the keeper")
    expected = allowed(Guided.regex(tok, pattern)(letters, torch.zeros(WIDTH)))
    mine(letters[:-1], torch.zeros(WIDTH))
    seeds = iter(range(10**6))
    with in_the_background(lambda: sample(Guided.regex(tok, pattern), tok, next(seeds), steps=20)):
        for _ in range(10):
            assert in_a_fork(lambda: allowed(mine(letters, torch.zeros(WIDTH))) == expected) == 0


@pytest.mark.parametrize(
    ("width", "dtype", "rest"),
    [(128_256, torch.float32, b"\x55"), (128_256, torch.float32, b"\0"), (WIDTH, torch.bfloat16, b"\x55")],
    ids=["large", "sparse", "small"],
)
def test_after_10000_distinct_masks_the_cache_is_within_its_bound(width, dtype, rest):
    scores = torch.zeros(width, dtype=dtype)
    _masks.cache.clear()
    tracemalloc.start()
    try:
        for number in range(1, 10_001):
            result = _masks.masked(scores, [number.to_bytes(2, "little") + rest * (width // 8 - 2)])
            assert allowed(result[:16]) == [bit for bit in range(16) if number >> bit & 1]
        del result
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0 < len(_masks.cache) <= 256
    assert 0.5 * _masks.cache.size < held <= 32 * 2**20
    assert _masks.cache.size <= 32 * 2**20


def test_many_schemas_and_long_beam_searches_keep_a_bounded_state(tok):
    for number in range(100):
        Guided.json_schema(tok, {"const": number})
    assert len(_grammar._compiled) == 32
    guided, rows, letters = Guided.regex(tok, "[ab]*"), [[0], [0]], tok.encode("ab")
    for _ in range(200):
        guided(rows, torch.zeros(2, WIDTH))
        rows = [[*rows[0], letter] for letter in letters]
    assert len(guided._sequences._places) <= len(guided._request._seen) == 2 + 32


@pytest.mark.full
@pytest.mark.hub
def test_distilgpt2_gives_its_serial_json_from_8_threads_and_from_spawned_workers(pretrained):
    tok = make_thread_safe(pretrained("distilbert/distilgpt2"))
    distilgpt2()
    names = ["Ada", "Bo", "a baker", "the keeper", "my sister", "an old sailor", "a child", "the new mayor"]

    def job(name):
        return tok.encode(f"About {name}, in JSON:"), CpuOffload([Guided.json_schema(tok, SCHEMA)])

    serial = [generate(job(name)) for name in names]
    assert len(set(map(tuple, serial))) > 1
    for *ids, last in serial:
        assert last == tok.eos_token_id
        Person.model_validate_json(tok.decode(ids))
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda name: generate(job(name)), names)) == serial
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as workers:
        assert list(workers.map(generate, map(job, names), timeout=280)) == serial
