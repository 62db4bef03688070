"""A change is seen or refused, however it is made."""

import array
import asyncio
import datetime
import logging
import random
import runpy
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy
import pytest
import transformers
from tokenizers import Tokenizer, models, normalizers, trainers

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import lease, make_thread_safe, with_cache

TEXT = "the boats come back before the rain"
machine = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/pool_machine.py"), run_name=__name__)


@dataclass
class Config:
    n: int = 99
    deep: list = field(default_factory=lambda: [{"limit": [99]}])


class Holder:
    def __init__(self, extra=None):
        self.tokenizer, self.cfg, self.extra = builtin_tokenizer(), Config(), extra

    def encode(self, text, **options):
        return self.tokenizer.encode(text, **options)[: min(self.cfg.n, self.cfg.deep[0]["limit"][0])]

    def decode(self, _):
        return repr(self.extra)

    def apply(self, edit):
        return edit(self)

    async def apply_later(self, edit, gate=None):
        await (gate.wait() if gate else asyncio.sleep(0))
        return edit(self)


def takes_turns(safe):
    return bool(safe._tokstress_pool.master.turns)


@pytest.mark.parametrize("name", ["bpe", "wordpiece", "unigram", "holder"])
def test_random_changes_and_calls_agree_with_a_raw_twin(name):
    def build():
        tok = builtin_tokenizer("bpe" if name == "holder" else name)
        tok.model_input_names = [*tok.model_input_names]  # transformers 4 shares the class's list
        return machine["Service"](tok) if name == "holder" else tok

    assert len(machine["run"](build, 300, seed=0)) >= 8


def test_the_state_machine_notices_a_lost_change(monkeypatch):
    monkeypatch.setattr("tokstress.wrappers._master.Master.lend", lambda _, value: value)
    with pytest.raises((AssertionError, ExceptionGroup)):
        machine["run"](lambda: builtin_tokenizer("wordpiece"), 300, seed=0)


@pytest.mark.hub
def test_a_token_of_the_vocabulary_can_be_made_special_on_the_backend(pretrained, strategy):
    safe = make_thread_safe(pretrained("google-bert/bert-base-uncased"), strategy)
    safe("a")
    safe.backend_tokenizer.add_special_tokens(["[unused0]"])
    assert safe("a [unused0]")["input_ids"] == [101, 1037, 1, 102]


@pytest.mark.hub
def test_a_large_normalizer_can_be_replaced_by_another_of_its_type(pretrained, strategy):
    safe = make_thread_safe(pretrained("google-t5/t5-small"), strategy)
    backend = safe.backend_tokenizer
    old = backend.normalizer
    backend.normalizer = normalizers.Sequence([old, normalizers.Strip()])
    assert safe.tokenize("HELLO") != ["▁hello"]
    backend.normalizer = normalizers.Sequence([old, normalizers.Lowercase()])
    assert safe.tokenize("HELLO") == ["▁hello"]


@pytest.mark.hub
def test_dropout_in_a_lease_reaches_nobody_else(pretrained, strategy):
    safe = make_thread_safe(raw := pretrained("openai-community/gpt2"), strategy)
    with lease(safe) as own:
        own.backend_tokenizer.model.dropout = 1.0
        assert len(own.encode("hello")) == 5
        assert safe.encode("hello") == raw.encode("hello") == [31373]
    assert safe.encode("hello") == raw.encode("hello") == [31373]


def test_an_edit_of_the_model_stays_on_its_own_side(plain, strategy, everywhere):
    ids, safe, other = plain.encode(TEXT), make_thread_safe(plain, strategy), make_thread_safe(plain)
    safe.backend_tokenizer.model.dropout = 1.0
    assert everywhere(lambda: len(safe.encode(TEXT))) == [len(TEXT)] * 4
    assert plain.encode(TEXT) == ids
    plain.backend_tokenizer.model.dropout = 1.0
    assert other.encode(TEXT) == ids != plain.encode(TEXT)


def test_a_model_that_is_replaced_or_trained_is_seen(strategy):
    raw = Tokenizer(models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
    safe = make_thread_safe(raw, strategy)
    safe.model = models.WordLevel({"b": 0, "a": 1}, unk_token="a")
    assert safe.encode("b").ids == [0]
    safe.train_from_iterator(iter(["c", "c", "b"]), trainers.WordLevelTrainer(show_progress=False))
    assert (safe.encode("b").ids, safe.encode("c").ids, raw.get_vocab()) == ([1], [0], {"a": 0, "b": 1})


EDITS = {
    "inner method": lambda h: h.tokenizer.add_tokens(["the rain"]),
    "inner attribute": lambda h: setattr(h.tokenizer, "truncation_side", "left"),
    "inner backend": lambda h: setattr(
        h.tokenizer.backend_tokenizer, "normalizer", normalizers.Replace("o", "a")
    ),
    "inner component": lambda h: setattr(
        h.tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", True
    ),
    "inner model": lambda h: setattr(h.tokenizer.backend_tokenizer.model, "dropout", 1.0),
    "nested attribute": lambda h: setattr(h.cfg, "n", 3),
    "four deep": lambda h: h.cfg.deep[0]["limit"].insert(0, 2),
    "new tokenizer": lambda h: setattr(h, "tokenizer", builtin_tokenizer("unigram")),
}


@pytest.mark.parametrize("how", ["directly", "in a method", "in a coroutine"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_change_inside_a_holder_reaches_every_later_call(strategy, everywhere, edit, how):
    raw, argument = Holder(), Holder()
    safe = make_thread_safe(argument, strategy)

    def answers(holder):
        return holder.encode(TEXT), holder.encode(TEXT, truncation=True, max_length=4)

    before = everywhere(lambda: answers(safe))[0]
    EDITS[edit](raw)
    if how == "in a coroutine" and edit in ("inner component", "inner model"):
        with pytest.raises(TypeError, match=r"changed nothing.*lease"):
            asyncio.run(safe.apply_later(EDITS[edit]))
        assert answers(safe) == before
        return
    if how == "in a coroutine":
        asyncio.run(safe.apply_later(EDITS[edit]))
    else:
        EDITS[edit](safe) if how == "directly" else safe.apply(EDITS[edit])
    assert everywhere(lambda: answers(safe)) == [answers(raw)] * 4
    assert answers(argument) == before != answers(raw)
    assert not takes_turns(safe)


CONTAINERS = {
    "OrderedDict": (lambda: OrderedDict(a=1, b=2), lambda x: x.move_to_end("a")),
    "defaultdict": (lambda: defaultdict(list), lambda x: x["a"].append(1)),
    "Counter": (Counter, lambda x: x.update("aab")),
    "deque": (lambda: deque([1, 2]), lambda x: x.rotate()),
    "set": (lambda: {1}, lambda x: x.add(2)),
    "equal value": (lambda: [1], lambda x: x.__setitem__(0, True)),
    "list in a tuple": (lambda: ([],), lambda x: x[0].append(datetime.date(2000, 1, 1))),
    "long list": (lambda: [[n] for n in range(600)], lambda x: x[-1].append(1)),
    "very long list": (lambda: [[n] for n in range(6000)], lambda x: x[-1].append(1)),
    "bytearray": (bytearray, lambda x: x.append(1)),
    "array": (lambda: array.array("i"), lambda x: x.append(1)),
    "ndarray": (lambda: numpy.zeros(2), lambda x: x[1:].fill(1)),
}


@pytest.mark.parametrize("how", ["held from before", "in a method", "stored by the caller", "in a lease"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_any_container_is_followed(name, how, everywhere):
    new, edit = CONTAINERS[name]
    safe, expected = make_thread_safe(Holder(new())), new()
    held = safe.extra
    safe.cfg.n = 5
    safe.tokenizer.padding_side = "left"
    everywhere(lambda: safe.decode(0))
    if how == "in a lease":
        with lease(safe) as own:
            edit(own.extra)
    else:
        edit(expected)
        if how == "stored by the caller":
            safe.extra = held = new()
            safe.decode(0)
        safe.apply(lambda h: edit(h.extra)) if how == "in a method" else edit(held)
    assert everywhere(lambda: safe.decode(0)) == [repr(expected)] * 4
    with lease(safe) as own:
        assert repr(own.extra) == repr(held) == repr(expected)


def test_what_a_method_returns_is_the_real_part():
    safe = make_thread_safe(Holder())
    cfg, _ = safe.apply(lambda h: (h.cfg, 1))
    cfg.n = 2
    assert len(safe.encode(TEXT)) == 2
    safe.apply(lambda h: lambda: setattr(h.cfg, "n", 3))()
    assert len(safe.encode(TEXT)) == cfg.n == 3


@pytest.mark.parametrize(
    ("name", "field", "value"), [("pre_tokenizer", "add_prefix_space", True), ("model", "dropout", 1.0)]
)
def test_a_part_of_the_backend_that_a_method_returns_is_the_real_part(name, field, value):
    raw, safe = Holder(), make_thread_safe(Holder())
    for each in (raw, safe):
        setattr(each.apply(lambda h: getattr(h.tokenizer.backend_tokenizer, name)), field, value)
    assert safe.encode(TEXT) == raw.encode(TEXT) != Holder().encode(TEXT)


def test_tokens_that_are_added_on_the_backend_and_through_the_pool_at_once_are_all_kept(plain, at_each_line):
    def add_natively(safe):
        safe.backend_tokenizer.add_tokens(["<b>"])

    def new():
        (safe := make_thread_safe(plain)).backend_tokenizer  # noqa: B018
        return safe

    for safe in at_each_line(new, lambda safe: safe.add_tokens(["<a>"]), add_natively, "_commit.py"):
        assert sorted(safe.encode("<a><b>")) == [len(plain), len(plain) + 1]


def test_an_inner_tokenizer_is_safe_to_call_by_any_path(inside):
    holder = Holder()
    holder.extra = {"all": [holder.tokenizer]}
    safe = make_thread_safe(holder)
    for inner in (safe.tokenizer, safe.extra["all"][0], next(iter(safe.extra.values()))[0]):
        assert isinstance(inner, type(holder.tokenizer))
        gate, running = inside(inner)
        inner.encode(TEXT, truncation=True, max_length=1)
        gate.opened.set()
        assert running.result()["input_ids"] == [holder.tokenizer.encode("the rain")]


class Learns(Holder):
    """Its lookups keep state."""

    def encode(self, word):
        return [self.extra.setdefault(word, len(self.extra))]

    async def tokenize(self, word):
        await asyncio.sleep(0)
        return self.encode(word)


def test_what_a_lookup_keeps_is_kept_for_all(strategy, caplog):
    safe = make_thread_safe(Learns({}), strategy)
    with ThreadPoolExecutor(4) as threads, caplog.at_level(logging.WARNING):
        ids = [each for [each] in threads.map(safe.encode, map(str, range(100)))]
    assert sorted(ids) == [*range(100)]
    assert list(map(safe.extra.get, map(str, range(100)))) == ids
    assert "encode() keeps state" in caplog.text


def test_what_overlapping_coroutines_keep_is_kept_for_all(strategy):
    safe = make_thread_safe(Learns({}), strategy)

    async def main():
        await asyncio.gather(
            *(safe.apply_later(lambda h: setattr(h.cfg, "n", h.cfg.n + 1)) for _ in range(5))
        )
        return await asyncio.gather(*(safe.tokenize(str(n)) for n in range(10)))

    assert sorted(asyncio.run(main())) == [[n] for n in range(10)]
    assert safe.cfg.n == 104


def test_a_coroutines_change_joins_another_or_is_refused():
    safe = make_thread_safe(Holder())

    async def beside(meanwhile):
        task = asyncio.create_task(
            safe.apply_later(lambda h: setattr(h.cfg, "n", h.cfg.n - 1), gate := asyncio.Event())
        )
        await asyncio.sleep(0)
        meanwhile()
        gate.set()
        await task

    asyncio.run(beside(lambda: setattr(safe, "extra", 1)))
    assert (safe.cfg.n, safe.extra) == (98, 1)
    with pytest.raises(RuntimeError, match=r"changed nothing.*lease"):
        asyncio.run(beside(lambda: setattr(safe.cfg, "n", 2)))
    assert len(safe.encode(TEXT)) == 2


def test_a_holder_that_keeps_nothing_is_called_side_by_side():
    together = threading.Barrier(3)

    class Waits(Holder):
        def encode(self, text):
            together.wait(120)
            return super().encode(text, truncation=True, max_length=len(text))

    safe = make_thread_safe(Waits())
    with ThreadPoolExecutor(3) as threads:
        assert len(list(threads.map(safe.encode, ["a" * n for n in range(1, 13)]))) == 12
    assert not takes_turns(safe)


def test_a_replica_that_a_future_still_uses_serves_no_other_call():
    class Submits(Holder):
        def encode(self, _):
            return thread.submit(lambda: (go_on.wait(120), id(self))[1])

    go_on = threading.Event()
    with ThreadPoolExecutor(2) as thread:
        safe = make_thread_safe(Submits(), "lock")
        one, other = safe.encode(""), safe.encode("")
        go_on.set()
    assert one.result() != other.result()


class Streams(Holder):
    def stream(self, words):
        for self.extra in words:
            yield
            yield self.extra

    @asynccontextmanager
    async def limited(self, n):
        self.cfg.n = n
        yield
        self.cfg.n = 99


def test_generators_that_keep_their_place_on_the_holder_are_not_mixed_in_silence():
    safe = make_thread_safe(Streams())
    assert list(safe.stream("ab")) == [None, "a", None, "b"]
    one, other = safe.stream("x"), safe.stream("y")
    next(one), next(other)
    with pytest.raises(RuntimeError, match=r"generator keeps state.*lease"):
        next(one)


def test_a_change_holds_within_an_async_block():
    safe = make_thread_safe(Streams())

    async def main():
        async with safe.limited(2):
            return safe.encode(TEXT)

    assert len(asyncio.run(main())) == 2 < len(safe.encode(TEXT))


def test_a_setting_that_copies_would_drop_is_not_lost():
    class Forgets(Holder):
        def __getstate__(self):
            return {**vars(self), "extra": None}

    safe = make_thread_safe(Forgets())
    safe.extra = 1
    assert safe.decode(0) == "1"


def test_a_random_state_moves_on_as_it_does_in_the_raw_object():
    class Draws(Holder):
        def encode(self, _):
            return [self.extra.randrange(10**9)]

    raw, safe = Draws(random.Random(0)), make_thread_safe(Draws(random.Random(0)))
    assert [safe.encode("") for _ in range(9)] == [raw.encode("") for _ in range(9)]


def test_an_added_token_is_matched_as_on_the_raw_tokenizer_after_its_normalizer_is_edited():
    raw, safe = builtin_tokenizer("wordpiece"), make_thread_safe(builtin_tokenizer("wordpiece"))
    for each in (raw, safe):
        each.add_tokens(["<New>"])
        each.backend_tokenizer.normalizer.lowercase = False
    with pytest.raises(TypeError, match="could not take that change back"), lease(safe) as own:
        own.add_tokens(["x"])
    assert safe.encode("<New> <new>") == raw.encode("<New> <new>")


def test_all_threads_agree_on_added_tokens_that_are_normalised_alike(everywhere):
    safe = make_thread_safe(builtin_tokenizer("wordpiece"), "thread-local")
    safe.add_tokens([each for n in range(20) for each in (f"<a{n}>", f"<A{n}>")])
    first, *others = everywhere(lambda: safe.encode(" ".join(f"<a{n}>" for n in range(20))))
    assert others == [first] * 3


def test_a_lease_on_a_tokenizer_that_has_no_copies_takes_everything_back(plain):
    plain.lock, ids = threading.Lock(), plain.encode(TEXT)
    safe = make_thread_safe(plain, "lock")
    with lease(safe) as own:
        own.add_tokens(["the rain"])
        own.backend_tokenizer.pre_tokenizer.add_prefix_space = True
        own.backend_tokenizer.model.dropout = 1.0
    assert safe.encode(TEXT) == ids


def test_a_holder_with_no_encode_has_its_own_state_guarded_too(plain):
    class Counts:
        def __init__(self):
            self.tokenizer = plain

        def count(self, text, pause):
            self.text = text
            pause()
            return len(self.tokenizer.encode(self.text))

    safe, waiting = with_cache(make_thread_safe(Counts())), []
    with ThreadPoolExecutor(1) as thread:

        def intrude():
            waiting.append(thread.submit(safe.count, "rain", int))
            threading.Event().wait(0.2)

        assert safe.count(TEXT, intrude) == len(plain.encode(TEXT))
    assert safe.text == "rain"


@pytest.mark.torch
@pytest.mark.parametrize("name", ["TextStreamer", "TextIteratorStreamer"])
def test_a_streamer_is_refused_since_it_serves_one_request(plain, name):
    pytest.importorskip("torch")
    for wrap in (make_thread_safe, with_cache):
        with pytest.raises(TypeError, match="serves one request"):
            wrap(getattr(transformers, name)(plain))


def embedder():
    torch = pytest.importorskip("torch")

    class Embedder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tokenizer, self.table = builtin_tokenizer(), torch.nn.Embedding(600, 4)

        def encode(self, text):
            return self.table.weight.data_ptr(), self.table(
                torch.tensor(self.tokenizer.encode(text))
            ).tolist()

    return Embedder()


@pytest.mark.torch
@pytest.mark.parametrize("strategy", ["queue", "thread-local", "lock", "deepcopy-queue"])
def test_weights_are_never_copied(strategy, everywhere):
    safe = make_thread_safe(raw := embedder(), strategy)
    assert everywhere(lambda: safe.encode(TEXT)) == [raw.encode(TEXT)] * 4
    assert not takes_turns(safe)
    with pytest.raises(RuntimeError, match="changed weights"), lease(safe) as own:
        own.half()


def test_a_large_array_is_shared_and_a_lease_cannot_write_to_it():
    safe = make_thread_safe(raw := Holder(numpy.zeros(1 << 18)))
    with lease(safe) as own:
        assert numpy.shares_memory(own.extra, raw.extra)
        with pytest.raises(ValueError, match="read-only"):
            own.extra[0] = 1


@pytest.mark.torch
@pytest.mark.hub
def test_a_sentence_transformer_keeps_one_copy_of_its_weights(everywhere):
    library = pytest.importorskip("sentence_transformers")
    import gc

    import torch

    def weights():
        return {each.data_ptr() for each in gc.get_objects() if type(each) is torch.nn.Parameter}

    raw = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    before, safe = weights(), make_thread_safe(raw)
    for _ in range(3):
        for each in everywhere(lambda: safe.encode(TEXT)):
            assert each == pytest.approx(raw.encode(TEXT), abs=1e-5)
    assert weights() <= before
    assert not takes_turns(safe)
    safe.max_seq_length = 4
    assert (safe.max_seq_length, raw.max_seq_length) == (4, 256)
    assert safe.encode(TEXT) != pytest.approx(raw.encode(TEXT), abs=1e-3)
