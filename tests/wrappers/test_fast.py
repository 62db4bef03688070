"""`fast` gives what the raw tokenizer gives, and takes its shortcuts where it says that it does."""

import copy
import os
import pickle
import random
import runpy
import signal
import sys
import threading
from pathlib import Path

import pytest
from tokenizers import AddedToken, Encoding, Tokenizer, models, normalizers, pre_tokenizers, processors

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import lease, make_thread_safe, shortcuts, with_cache
from tokstress.wrappers._fast import bpe, encoder, engine, threads
from tokstress.wrappers._fast.cache import Cache

made = type("Made", (), runpy.run_path(str(Path(__file__).parents[1] / "subjects/lookalikes.py")))
TEXT = "the harbour keeper said that the boats come back before the rain, " * 20
CHAT = [{"role": role, "content": f"{n} {TEXT}"} for n, role in enumerate(["user", "assistant"] * 3)]
CACHE_BYTES = 1 << 20
OPTIONS = [
    {},
    {"add_special_tokens": False},
    {"truncation": True, "max_length": 5},
    {"truncation": True, "max_length": 40, "stride": 2, "return_overflowing_tokens": True},
    {"padding": True},
    {"padding": "max_length", "max_length": 900},
    {"padding": True, "pad_to_multiple_of": 7},
    {"split_special_tokens": True},
    {"return_offsets_mapping": True, "return_special_tokens_mask": True},
    {"return_length": True, "return_token_type_ids": True},
]


def outcome(call, *args, **options):
    try:
        return dict(call(*args, **options))
    except Exception as error:
        return repr(error)


@pytest.fixture
def through(monkeypatch):
    """The texts that reach the engine from now on."""
    pytest.importorskip("fastokens")
    seen, encode = [], engine.Engine.encode
    monkeypatch.setattr(
        engine.Engine, "encode", lambda self, texts: seen.extend(texts) or encode(self, texts)
    )
    return seen


@pytest.fixture
def at_any_length(monkeypatch):
    monkeypatch.setattr(encoder, "SHORTEST", 0)
    monkeypatch.setattr(bpe.Bpe, "fewest_characters", 0)
    monkeypatch.setattr(threads, "_WORTH_HANDING_OVER", 0)


@pytest.mark.usefixtures("at_any_length")
@pytest.mark.parametrize("count", [150, pytest.param(2000, marks=pytest.mark.full)])
@pytest.mark.parametrize("split", made.SPLITS)
def test_the_engine_splits_as_tokenizers_does(split, count, through):
    raw, rng = made.sensitive(split), random.Random(0)
    fast = make_thread_safe(raw, "fast")
    assert shortcuts(fast)["engine"], shortcuts(fast)
    texts = [made.text(rng, most=8) for _ in range(count)]
    texts += ["'\u017fT", "", "".join(rng.choices(made.BITS[:30], k=35 * count)), "a" * 20_000]
    for start in range(rng.randrange(7) * 50, 0x20000, 700_000 // count):
        characters = [chr(n) for n in range(start, start + 50) if not 0xD800 <= n < 0xE000]
        taken = [c for c in characters if not bpe.doubtful().match(c)]
        texts.append("".join(f"a{c}A{c}{c}1{c}.{c} {c}\n{c}a'{c} " for c in taken))
    assert [each for each in texts if fast.encode(each) != raw.encode(each)] == []
    assert len(through) > len(texts) / 2


@pytest.mark.usefixtures("at_any_length")
@pytest.mark.filterwarnings("ignore:this .* cannot be copied")
@pytest.mark.parametrize("seeds", [range(24), pytest.param(range(24, 120), marks=pytest.mark.full)])
def test_pieces_give_the_ids_of_the_whole_whatever_the_added_tokens(seeds):
    caching = 0
    for seed in seeds:
        raw, rng = made.tangled(seed), random.Random(seed)
        fast = make_thread_safe(raw, "fast", cache_bytes=CACHE_BYTES)
        caching += bool(shortcuts(fast)["cache"])
        for _ in range(40):
            text, options = made.text(rng, [*made.TOKENS, *"ab  A<>"], 10), rng.choice(OPTIONS[:3])
            assert outcome(fast, text, **options) == outcome(raw, text, **options), (seed, text, options)
    assert caching > len(seeds) / 2


@pytest.mark.parametrize("name", ["bpe", "wordpiece", "unigram"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_every_option_and_shape_gives_what_it_does_raw(name, side):
    raw = builtin_tokenizer(name)
    raw.truncation_side = raw.padding_side = side
    fast, text = make_thread_safe(raw, "fast", cache_bytes=CACHE_BYTES), f"{TEXT}{raw.pad_token} {TEXT}"
    shapes = [(text,), ([text],), ([text, "", "a"],), (text, "rain"), (text + "\ud800",), ([text, 5],)]
    for args in shapes:
        for options in OPTIONS * 2:
            assert outcome(fast, *args, **options) == outcome(raw, *args, **options), (args, options)
    assert outcome(fast, text.split(), is_split_into_words=True) == outcome(
        raw, text.split(), is_split_into_words=True
    )


@pytest.mark.parametrize("options", OPTIONS[:3])
def test_a_result_has_the_real_encoding_of_its_own_time(plain, through, options):
    fast = make_thread_safe(plain, "fast")
    through.clear()
    ours, right = fast(TEXT, **options), plain(TEXT, **options)
    assert through == [TEXT]
    fast.add_tokens(["harbour keeper"])
    ours["input_ids"].append(0)
    assert (type(ours), isinstance(ours[0], Encoding), ours[0].ids) == (type(right), True, right[0].ids)
    assert (ours.tokens(), ours.word_ids(), ours[0].offsets) == (
        right.tokens(),
        right.word_ids(),
        right[0].offsets,
    )
    assert len(ours[0].overflowing) == len(right[0].overflowing)
    for clone in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        assert (type(clone[0]), clone[0].offsets) == (Encoding, right[0].offsets)
    ours[0].truncate(2)
    assert (ours[0].ids, len(ours[0])) == (right[0].ids[:2], 2)


def test_a_message_that_was_seen_before_is_encoded_again_unless_a_cache_was_asked_for(plain, through):
    for cache_bytes, encoded in ((None, 6), (0, 6), (CACHE_BYTES, 1)):
        fast = make_thread_safe(plain, "fast", cache_bytes=cache_bytes)
        for n, each in enumerate([fast, pickle.loads(pickle.dumps(fast)), copy.copy(fast), with_cache(fast)]):
            each.apply_chat_template([*CHAT[:-1], {"role": "user", "content": "?"}])
            through.clear()
            chat = [*CHAT[:-1], {"role": "user", "content": f"{n}. {TEXT}"}]
            assert each.apply_chat_template(chat) == plain.apply_chat_template(chat)
            assert sum(TEXT in text for text in through) == encoded


def backend_change(name, value):
    return lambda tok: setattr(tok.backend_tokenizer, name, value())


CHANGES = {
    "token": lambda tok: tok.add_tokens(["harbour keeper"]),
    "stripping": lambda tok: tok.add_tokens([AddedToken("boats", lstrip=True, rstrip=True)]),
    "again": lambda tok: tok.add_tokens([AddedToken("<|im_end|>", rstrip=True)]),
    "splitting": lambda tok: setattr(tok, "split_special_tokens", True),
    "normalizer": backend_change("normalizer", lambda: normalizers.Replace("a", "o")),
    "pre-tokenizer": backend_change("pre_tokenizer", lambda: pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "in place": lambda tok: setattr(tok.backend_tokenizer.pre_tokenizer, "add_prefix_space", True),
    "post-processor": backend_change(
        "post_processor", lambda: processors.TemplateProcessing("a $A", special_tokens=[("a", 64)])
    ),
    "model": lambda tok: setattr(tok.backend_tokenizer.model, "dropout", 1.0),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_reaches_both_shortcuts(plain, change):
    fast, text = (
        make_thread_safe(plain, "fast", cache_bytes=CACHE_BYTES),
        plain.apply_chat_template(CHAT, tokenize=False),
    )
    before = fast(text)
    with lease(fast) as own:
        change(own)
        leased = own(text)
    assert fast(text) == before
    change(fast)
    change(plain)
    assert fast(text) == leased == plain(text) != before


def test_a_change_that_leaves_the_model_alone_keeps_the_engine(plain, through):
    fast = make_thread_safe(plain, "fast")
    through.clear()
    fast.add_tokens(["<new>"])
    fast(TEXT)
    assert through == [TEXT]  # a new one would have been tried out


def test_a_byte_that_the_vocabulary_lacks_never_reaches_the_engine(plain, through):
    vocabulary = {each: n for n, each in enumerate(sorted(set(pre_tokenizers.ByteLevel.alphabet()) - {"z"}))}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer = plain.backend_tokenizer.pre_tokenizer
    plain = type(plain)(tokenizer_object=backend)
    fast = make_thread_safe(plain, "fast")
    assert shortcuts(fast)["engine"]
    assert [fast(each) for each in (TEXT, TEXT + "z")] == [plain(each) for each in (TEXT, TEXT + "z")]


def test_it_says_why_a_shortcut_is_off(plain, monkeypatch):
    class Own(type(plain)):
        def encode(self, text, **options):
            return super().encode(text.lower(), **options)

    def off(tok, **options):
        return {
            name: e.detail for name, e in shortcuts(make_thread_safe(tok, "fast", **options)).items() if not e
        }

    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    assert off(type(plain)(tokenizer_object=words))["engine"] == "there is no engine for WordLevel"
    assert off(plain)["cache"] == "cache_bytes is 0"
    assert "overrides" in off(Own(tokenizer_object=plain.backend_tokenizer))["cache"]
    assert "not itself a tokenizer of transformers" in off(plain.backend_tokenizer)["engine"]
    handed_out = make_thread_safe(plain, "fast")
    assert handed_out.backend_tokenizer
    assert "handed out" in shortcuts(handed_out)["engine"].detail
    monkeypatch.setitem(sys.modules, "fastokens", None)
    assert off(plain, cache_bytes=1) == {
        "engine": "fastokens is not installed; it comes with the extra `fast`"
    }
    assert make_thread_safe(plain, "fast").apply_chat_template(CHAT) == plain.apply_chat_template(CHAT)
    with pytest.raises(TypeError, match="has shortcuts"):
        shortcuts(make_thread_safe(plain))


@pytest.mark.parametrize(("strategy", "value"), [("queue", 1), ("fast", -1), ("fast", 1.5), ("fast", True)])
def test_a_bound_that_means_nothing_is_refused(plain, strategy, value):
    with pytest.raises(ValueError, match="cache_bytes"):
        make_thread_safe(plain, strategy, cache_bytes=value)


def test_the_cache_keeps_its_bound_and_what_is_in_use():
    cache = Cache(100_000)
    cache.put("kept", [1])
    cache.put("x" * 100_000, [2])
    for number in range(5000):
        cache.put(f"piece {number}", [number] * 20)
        assert list(cache.get("kept")) == [1]
    held = [*cache._young.items(), *cache._old.items()]
    assert 20_000 < sum(sys.getsizeof(a) + sys.getsizeof(b) for a, b in held) < 100_000


def test_a_short_text_takes_the_engine_only_on_a_thread_that_has_a_seat(plain, through, monkeypatch):
    monkeypatch.setattr(threads, "_process", threads._Process(was_forked_mid_call=False))
    fast, text = make_thread_safe(plain, "fast"), TEXT[:60]  # wrapping earns this thread a seat
    through.clear()
    (other := threading.Thread(target=fast, args=(text,))).start()
    other.join()
    assert through == []
    assert (fast(text), through) == (plain(text), [text])


def test_however_many_threads_call_only_a_few_enter_the_engine(plain, through, monkeypatch):
    fast, encode, entered = make_thread_safe(plain, "fast"), engine.Engine.encode, set()
    monkeypatch.setattr(engine.Engine, "encode", lambda *a: entered.add(threading.get_ident()) or encode(*a))
    barrier, results = threading.Barrier(12), []
    # This starts the helper thread. While that is starting, other callers do without the engine.
    (first := threading.Thread(target=fast, args=(TEXT,))).start()
    first.join()
    through.clear()

    def work():
        results.extend(fast.encode(TEXT * 4) for _ in range(6))
        barrier.wait()

    callers = [threading.Thread(target=work) for _ in range(12)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, callers))
    assert results == [plain.encode(TEXT * 4)] * 72
    assert len(through) > 60
    assert 1 < len(entered) <= threads.SEATS + 1


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("is_busy", [False, True])
def test_a_fork_keeps_the_engine_unless_a_thread_was_inside_it(plain, through, monkeypatch, is_busy):
    fast, right, encode = make_thread_safe(plain, "fast"), plain.encode(TEXT), engine.Engine.encode
    reached, done = threading.Event(), threading.Event()
    if is_busy:
        monkeypatch.setattr(engine.Engine, "encode", lambda *a: (reached.set(), done.wait(60), encode(*a))[2])
    (caller := threading.Thread(target=fast, args=(TEXT,))).start()
    reached.wait(60) if is_busy else caller.join()
    if (child := os.fork()) == 0:
        try:
            through.clear()
            seen = fast.encode(TEXT), bool(shortcuts(fast)["engine"]), bool(through)
            os._exit(0 if seen == (right, not is_busy, not is_busy) else 1)
        finally:
            os._exit(2)
    done.set()
    caller.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_may_write_to_a_cache_that_another_thread_was_writing_to(plain):
    fast = make_thread_safe(plain, "fast", cache_bytes=CACHE_BYTES)
    cache = fast._tokstress_pool.shortcuts._latest[1].cache
    (holder := threading.Thread(target=cache.lock.acquire)).start()
    holder.join()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        os._exit(fast.apply_chat_template(CHAT) != plain.apply_chat_template(CHAT))
    assert os.waitpid(child, 0)[1] == 0


def test_the_engines_own_cache_of_messages_stays_off_whatever_the_environment_says(
    plain, through, monkeypatch
):
    monkeypatch.setenv("FASTOKENS_SEGMENT_CACHE", "8")
    engine = make_thread_safe(plain, "fast")._tokstress_pool.shortcuts._latest[1].engine
    assert engine.adapter._native.segment_cache_stats() is None
