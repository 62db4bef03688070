"""The pickles that each release made of each kind of wrapper still load, whole and thread-safe."""

import asyncio
import gzip
import pickle
from pathlib import Path

import pytest

from tokstress.wrappers import lease, shortcuts
from tokstress.wrappers._classes import is_caching
from tokstress.wrappers._locked import link_of
from tokstress.wrappers._pool import Options, pool_of

HERE = Path(__file__).parent
TEXT = "the boats <s> come back before the rain <new>"
RELEASES = ["6d0ed37", "7130d7b"]
CUT = {"truncation": True, "max_length": 3}


@pytest.fixture
def subjects(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    import stored_subjects

    return stored_subjects


@pytest.fixture
def load(subjects):
    return lambda release: pickle.loads(
        gzip.decompress((HERE / f"wrappers/{release}.pickle.gz").read_bytes())
    )


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_tokenizer_has_its_changes_and_its_strategy(release, load, subjects):
    stored, raw = load(release), subjects.changed(subjects.fast())
    assert asyncio.run(stored["asyncio"].encode(TEXT, **CUT)) == raw.encode(TEXT, **CUT)
    options = {name: Options(name) for name in ("queue", "thread-local", "lock", "deepcopy-queue")}
    for name, expected in (options | {"size": Options(size=3), "cached": Options()}).items():
        assert (stored[name](TEXT, **CUT), pool_of(stored[name]).options) == (raw(TEXT, **CUT), expected)
        assert is_caching(stored[name]) == (name == "cached")
    assert stored["processor"](text=TEXT, **CUT)["input_ids"] == raw.encode(TEXT, **CUT)
    assert pool_of(stored["processor"].tokenizer)
    with lease(stored["slow"]) as own:
        assert own.tokenize("a<new>") == ["a", "<new>"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_backend_still_splits_special_tokens(release, load, subjects):
    stored, right = load(release), subjects.splitting().encode(TEXT).ids
    assert stored["bare"].encode(TEXT).ids == stored["wrapper"].backend.encode(TEXT).ids == right
    assert right != subjects.bare().encode(TEXT).ids


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_class_of_the_users_has_its_state_and_a_lock(release, load, subjects):
    stored, raw = load(release), subjects.changed(subjects.fast())
    wrapper, subclass = stored["wrapper"], stored["subclass"]
    assert (wrapper.encode(TEXT, **CUT), wrapper.calls) == (raw.encode(TEXT, **CUT), 8)
    assert subclass.shout(TEXT.upper()) == raw.encode(TEXT)
    assert all(map(link_of, (wrapper, subclass)))
    assert pool_of(wrapper.tokenizer)


def test_a_stored_holder_is_guarded_as_far_as_it_was(load):
    stored = load("7130d7b")
    plain, counting = stored["holder"], stored["counting holder"]
    assert (plain.count(TEXT), counting.count(TEXT), counting.calls) == (9, 9, 8)
    assert all(pool_of(each.tokenizer) for each in (plain, counting))
    assert (bool(link_of(plain)), bool(link_of(counting))) == (False, True)


def test_a_stored_fast_tokenizer_has_a_shared_cache_only_if_its_size_was_chosen(load):
    stored = load("7130d7b")
    assert shortcuts(stored["fast"])["cache"].detail == "cache_bytes is 0"
    assert shortcuts(stored["fast with a cache"])["cache"].detail == "up to 1,000 bytes"
