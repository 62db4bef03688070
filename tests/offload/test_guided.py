"""The masks are right, whatever the tokenizer and the scores."""

import copy
import json
import re

import pytest

pytest.importorskip("torch")
pytest.importorskip("llguidance")

import numpy as np
import regex
import torch
from offload_loops import SCHEMA, WIDTH, Person, allowed, next_tokens, sample

from tokstress.offload import Guided, _masks
from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

pytestmark = pytest.mark.torch
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


@pytest.fixture(params=["bpe", "unigram", "byte fallback", "pooled"])
def each_kind(request, tok, byte_fallback):
    if request.param == "unigram":
        return builtin_tokenizer("unigram")
    return {"bpe": tok, "byte fallback": byte_fallback, "pooled": make_thread_safe(tok)}[request.param]


@pytest.mark.parametrize(
    "pattern", [r"(yes|no)( the| a)*\.", r"\d{2,4}-[a-c]+", r"a/b\\c?", r"c( ab| water)?"]
)
def test_a_regex_allows_the_tokens_that_another_engine_does(each_kind, pattern):
    tok, anchor = each_kind, each_kind.convert_tokens_to_ids("a")
    text = {i: tok.decode([anchor, i])[1:] for i in range(len(tok)) if i not in tok.added_tokens_decoder}
    ids = sample(Guided.regex(tok, pattern), tok, seed=1, steps=8)
    guided = Guided.regex(tok, pattern)
    for length in range(len(ids)):
        so_far = "".join(text[i] for i in ids[:length])
        expected = {i for i in text if regex.fullmatch(pattern, so_far + text[i], partial=True)}
        expected |= {tok.eos_token_id} if regex.fullmatch(pattern, so_far) else set()
        assert set(next_tokens(guided, ids[:length])) == expected


def test_whatever_is_sampled_under_a_schema_validates(each_kind):
    for seed in range(8):
        *ids, last = sample(Guided.json_schema(each_kind, SCHEMA), each_kind, seed, steps=200)
        assert last == each_kind.eos_token_id
        Person.model_validate_json(each_kind.decode(ids))


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small"])
def test_real_vocabularies_spell_what_they_decode(pretrained, name):
    tok, pattern = pretrained(name), r"[A-Z][a-zé]{2,9}( [a-zé]{1,9}){3}\."
    for seed in range(3):
        *ids, _ = sample(Guided.regex(tok, pattern), tok, seed)
        assert regex.fullmatch(pattern, tok.decode(ids))


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["openai/whisper-tiny", "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_any_text_of_a_real_vocabulary_decodes_to_a_match(pretrained, name):
    tok = pretrained(name)
    tok.add_tokens(["éé", "▁zz", "<0x41>", "猫 猫"])
    anchor, options = tok.convert_tokens_to_ids("a"), {"clean_up_tokenization_spaces": False}
    one_token = allowed(Guided.regex(tok, ".{8}")([], torch.zeros(len(tok))))
    assert {len(tok.decode([anchor, each], **options)) - 1 for each in one_token[-2000:]} <= set(range(1, 9))
    for pattern in (".{8}", r"\W{4}", "[^ -~]{3}", " zz"):
        for seed in range(3):
            *ids, _ = sample(Guided.regex(tok, pattern), tok, seed)
            assert re.fullmatch(pattern, tok.decode([anchor, *ids], **options)[1:])


@pytest.mark.parametrize("wrap", [lambda tok: tok, make_thread_safe])
def test_a_token_counts_for_what_the_tokenizers_own_decode_makes_of_it(tok, wrap):
    class Rewrites(type(tok)):
        def decode(self, *arguments, **options):
            return super().decode(*arguments, **options).replace("<pause>", "").replace("~", "\n")

    own = Rewrites(tokenizer_object=copy.deepcopy(tok.backend_tokenizer), eos_token=tok.eos_token)
    own.add_tokens(["<pause>", "<stays>"])
    pause, stays, tilde, newline = own.encode("<pause><stays>~\n")
    assert {pause, stays, tilde} & set(next_tokens(Guided.regex(wrap(own), ".{7}"), [])) == {stays}
    assert set(next_tokens(Guided.regex(wrap(own), "\n"), [])) == {tilde, newline}


def test_a_character_can_be_spelt_across_tokens(tok, byte_fallback):
    for each in (tok, byte_fallback):
        *ids, _ = sample(Guided.regex(each, "é猫"), each, seed=0)
        assert (len(ids), each.decode(ids)) == (5, "é猫")


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_any_object_may_nest(tok, separators):
    document = {"a": [1.5, None, "x\n"]}
    for _ in range(20):
        document = {"in": document, "b": True}
    ids, guided = tok.encode(json.dumps(document, separators=separators)), Guided.json_object(tok)
    assert all(token in next_tokens(guided, ids[:length]) for length, token in enumerate(ids))
    assert next_tokens(guided, ids) == [tok.eos_token_id]
    assert next_tokens(guided, []) == tok.encode("{")


def test_special_tokens_are_never_taken_for_text(tok):
    found = next_tokens(Guided.regex(tok, ".+"), [])
    assert tok.convert_tokens_to_ids("<") in found
    assert not set(found) & set(tok.added_tokens_decoder)


def test_any_of_several_stop_tokens_ends_the_text(tok):
    stops = tok.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])
    for pattern, more in (("a", []), ("ab?", tok.encode("b"))):
        guided = Guided.regex(tok, pattern, eos_token_id=stops)
        assert next_tokens(guided, []) == tok.encode("a")
        assert next_tokens(guided, tok.encode("a")) == more + stops
        assert next_tokens(guided, tok.encode("a<|im_end|>")) == stops


@pytest.mark.parametrize("wrap", [lambda tok: tok, make_thread_safe])
def test_a_token_added_later_is_seen_by_later_requests(wrap):
    tok = wrap(builtin_tokenizer("bpe"))
    before = next_tokens(Guided.regex(tok, "zebra"), [])
    tok.add_tokens(["zebra"])
    assert next_tokens(Guided.regex(tok, "zebra"), []) == [*before, len(tok) - 1]
    tok.add_special_tokens({"sep_token": "zebra"})
    assert next_tokens(Guided.regex(tok, "zebra"), []) == before


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [WIDTH, 1001, 255])
@pytest.mark.parametrize("layout", ["contiguous", "strided", "transposed", "expanded", "with gradient"])
def test_any_layout_gets_the_same_mask_and_keeps_its_values(tok, dtype, width, layout):
    scores = {
        "contiguous": lambda: torch.randn(3, width, dtype=dtype),
        "strided": lambda: torch.randn(3, 2, 2 * width, dtype=dtype)[:, -1, ::2],
        "transposed": lambda: torch.randn(width, 3, dtype=dtype).T,
        "expanded": lambda: torch.randn(1, width, dtype=dtype).expand(3, width),
        "with gradient": lambda: torch.randn(3, width, dtype=dtype, requires_grad=True),
    }[layout]()
    before, digits = scores.clone(), tok.convert_tokens_to_ids(list("0123456789"))
    expected = torch.full_like(before, -torch.inf)
    expected[:, digits] = before[:, digits]
    result = Guided.regex(tok, r"\d+")(torch.ones(3, 2, dtype=torch.long), scores)
    assert result.dtype == dtype
    assert torch.equal(result, expected)
    assert torch.equal(Guided.regex(tok, r"\d+")((), scores[1]), expected[1])
    assert torch.equal(scores, before)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("share", [0.002, 0.5, 0.998], ids=["few", "half", "most"])
@pytest.mark.parametrize("width", [4001, 4096, 4107])
def test_a_banned_score_is_minus_infinity_and_an_allowed_one_is_left_as_it_was(dtype, share, width):
    rng = np.random.default_rng(0)
    odd = torch.tensor([torch.nan, -torch.nan, torch.inf, -torch.inf, 0.0, 1e-7, -2.5], dtype=dtype)
    scores, flags = odd[rng.integers(len(odd), size=(width, 3))].T, rng.random((3, 4096)) < share
    bits = [row.tobytes() for row in np.packbits(flags, axis=1, bitorder="little")]
    expected = torch.where(torch.from_numpy(np.pad(flags, [(0, 0), (0, 99)])[:, :width]), scores, -torch.inf)
    for each in (scores, scores.contiguous()):
        torch.testing.assert_close(_masks.masked(each, bits), expected, equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("act", "error", "words"),
    [
        (lambda tok: Guided.regex(tok, "("), ValueError, "unclosed group"),
        (lambda tok: Guided.regex(tok, "a(?=b)"), ValueError, "look-ahead"),
        (lambda tok: Guided.regex(tok, None), TypeError, "regex as a str"),
        (lambda tok: Guided.json_schema(tok, "{"), ValueError, "not JSON"),
        (lambda tok: Guided.json_schema(tok, [1]), TypeError, "JSON schema"),
        (lambda tok: Guided.json_schema(tok, {"uniqueItems": True}), ValueError, "uniqueItems"),
        (lambda tok: Guided.json_object("gpt2"), TypeError, "fast tokenizer"),
        (lambda tok: Guided.json_object(builtin_tokenizer("wordpiece")), ValueError, "decoder is WordPiece"),
        (lambda tok: Guided.json_object(tok.backend_tokenizer), ValueError, "pass eos_token_id"),
        (lambda tok: Guided.json_object(tok, eos_token_id=9999), ValueError, "outside the vocabulary"),
        (
            lambda tok: next_tokens(Guided.regex(builtin_tokenizer("unigram"), "é"), []),
            ValueError,
            "no token",
        ),
        (lambda tok: Guided.regex(tok, "z")([], torch.zeros(9)), ValueError, "past the 9 scores"),
        (lambda tok: Guided.regex(tok, "z")([], torch.zeros(9).long()), TypeError, "floating-point"),
        (lambda tok: Guided.regex(tok, "z")([[1]], torch.zeros(2, WIDTH)), ValueError, "1 rows"),
        (lambda tok: Guided.regex(tok, "z")(torch.tensor([[1]]), torch.zeros(WIDTH)), TypeError, "one row"),
    ],
)
def test_bad_input_is_named(tok, act, error, words):
    with pytest.raises(error, match=words):
        act(tok)
