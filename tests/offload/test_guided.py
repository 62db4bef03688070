"""The masks are right, whatever the tokenizer, the scores and the order of the calls."""

import json
import random
from collections import Counter

import pytest

pytest.importorskip("torch")
pytest.importorskip("llguidance")

import numpy as np
import regex
import torch
from offload_loops import SCHEMA, WIDTH, Person, allowed, sample, tiny_model

from tokstress.offload import CpuOffload, Guided, _grammar, _masks
from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

pytestmark = pytest.mark.torch
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def next_tokens(processor, ids):
    return allowed(processor(ids, torch.zeros(WIDTH)))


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


def test_a_character_can_be_spelt_across_tokens(tok, byte_fallback):
    for each in (tok, byte_fallback):
        *ids, _ = sample(Guided.regex(each, "é猫"), each, seed=0)
        assert (len(ids), each.decode(ids)) == (5, "é猫")


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_any_object_goes_to_any_depth(tok, separators):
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


def test_after_the_end_or_a_banned_token_only_the_stop_token_is_allowed(tok):
    guided, (a, b) = Guided.regex(tok, "a+"), tok.encode("ab")
    for ending in (
        [tok.eos_token_id],
        [tok.eos_token_id, tok.pad_token_id, a],
        [b],
        [b, a],
        [WIDTH - 1],
        [-1],
    ):
        assert next_tokens(guided, [a, *ending]) == [tok.eos_token_id]
        assert next_tokens(guided, [a, a]) == [a, tok.eos_token_id]


@pytest.mark.parametrize(
    "schema", [SCHEMA, {"type": "array", "items": {"type": "number"}}, {"enum": [1, 12]}]
)
def test_a_mask_depends_on_the_ids_and_not_on_the_calls_before(tok, schema):
    rng, guided, visited = random.Random(0), Guided.json_schema(tok, schema), [[]]
    for _ in range(1500):
        ids = rng.choice(visited[-6:])
        ids = ids[: rng.randint(0, len(ids))] if rng.random() < 0.05 else ids
        found = next_tokens(guided, ids)
        assert found == next_tokens(Guided.json_schema(tok, schema), ids)
        visited.append([*ids, rng.randrange(WIDTH) if rng.random() < 0.02 else rng.choice(found)])


def test_beams_keep_their_own_state_however_they_are_reordered(tok):
    rng, guided = random.Random(1), Guided.json_schema(tok, SCHEMA)
    rows = [[tok.pad_token_id, 7]] * 3 + [[8, 9]] * 3
    for _ in range(60):
        found = [allowed(row) for row in guided(torch.tensor(rows), torch.zeros(len(rows), WIDTH))]
        assert found == [next_tokens(Guided.json_schema(tok, SCHEMA), row[2:]) for row in rows]
        parents = rng.choices(range(len(rows)), k=rng.randint(4, 6))
        rows = [
            [*rows[i], rng.randrange(WIDTH) if rng.random() < 0.02 else rng.choice(found[i])] for i in parents
        ]


@pytest.fixture
def engine_work(monkeypatch):
    """How many tokens matchers were fed, and how many times one was copied."""
    counts, matcher = Counter(), _grammar._engine().LLMatcher
    consume, copy = matcher.try_consume_tokens, matcher.deep_copy
    monkeypatch.setattr(
        matcher, "try_consume_tokens", lambda m, ids: counts.update(fed=len(ids)) or consume(m, ids)
    )
    monkeypatch.setattr(matcher, "deep_copy", lambda m: counts.update(copied=1) or copy(m))
    return counts


def test_sequences_that_share_an_instance_each_cost_one_token_a_step(tok, engine_work):
    shared = Guided.regex(tok, "[a-d]*")
    for length in range(301):
        for letter in tok.encode("abcd"):
            next_tokens(shared, [letter] * length)
    assert engine_work["fed"] == 4 * 300
    assert engine_work["copied"] <= 4


def test_long_beams_cost_the_same_at_each_step_and_keep_their_masks(tok, engine_work):
    # The next letters depend on the position, so a matcher that was turned round badly shows.
    rng, pattern, (a, b, c, d) = random.Random(0), "([ab][ac][ad])*", tok.encode("abcd")
    guided, beams, work = Guided.regex(tok, pattern), [[0]] * 2, []
    for step in range(900):
        choices = [a, (b, c, d)[step % 3]]
        found = guided(torch.tensor(beams), torch.zeros(2, WIDTH))
        assert [allowed(row) for row in found] == [choices + [tok.eos_token_id] * (step % 3 == 0)] * 2
        parent = rng.choice(beams)
        beams = [[*parent, letter] for letter in choices]
        work.append(engine_work.copy())
    assert work[-1] - work[-301] == work[-301] - work[-601] == {"fed": 3 * 300}


def test_a_lexer_that_other_requests_filled_is_replaced(tok, monkeypatch):
    pattern, engine, rng = "[ab]*a[ab]{12}", _grammar._engine(), random.Random(0)
    limits = engine.LLParserLimits
    monkeypatch.setattr(engine, "LLParserLimits", lambda **options: limits(max_lexer_states=300, **options))
    letters, lexers = tok.encode("ab"), []
    for _ in range(10):
        requests = [(Guided.regex(tok, pattern), []) for _ in range(4)]
        for _ in range(30):
            for guided, ids in requests:
                may_end = len(ids) > 12 and ids[-13] == letters[0]
                assert next_tokens(guided, ids) == letters + [tok.eos_token_id] * may_end
                ids.append(rng.choice(letters))
        lexers.append(_grammar.compiled(guided._sequences.grammar))
    assert len(set(map(id, lexers))) > 3


def generated(model, tok, processor, prompts, **options):
    inputs = tok(prompts, padding=True, padding_side="left", return_tensors="pt")
    stops = {"eos_token_id": tok.eos_token_id, "pad_token_id": tok.pad_token_id}
    torch.manual_seed(0)
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=120, **stops, **options)
    return tok.batch_decode(output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "num_return_sequences": 2}, {"num_beams": 4}])
def test_generate_gives_valid_json_from_padded_prompts(tok, options):
    rows = 2 * max([1, *options.values()])
    per_row = CpuOffload.per_row([[Guided.json_schema(tok, SCHEMA)] for _ in range(rows)])
    first, *others = (
        generated(tiny_model(), tok, processor, ["a", "the old bridge"], **options)
        for processor in (
            Guided.json_schema(tok, SCHEMA),
            CpuOffload(Guided.json_schema(tok, SCHEMA)),
            per_row,
        )
    )
    assert others == [first, first]
    assert all(map(Person.model_validate_json, first))


@pytest.mark.parametrize("per_row", [False, True])
def test_assisted_generation_rolls_back_to_the_same_text(tok, per_row):
    def run(**options):
        guided = Guided.json_schema(tok, SCHEMA)
        processor = CpuOffload.per_row([[guided]]) if per_row else guided
        return generated(tiny_model(), tok, processor, ['{"name":"x","tags":[]}'], **options)

    assert run(assistant_model=tiny_model(seed=1)) == run(prompt_lookup_num_tokens=3) == run()


def test_a_second_generate_is_right_or_refused(tok):
    model, guided = tiny_model(), Guided.json_schema(tok, SCHEMA)
    [first] = generated(model, tok, guided, ["the"])
    assert generated(model, tok, guided, ["the"]) == [first]
    for prompt in ("one", "th", "a longer one", "the river", "the old river", f"the{first} and then"):
        with pytest.raises(ValueError, match=r"serves one request.*Make a new Guided"):
            generated(model, tok, guided, [prompt])


def test_a_compiled_grammar_is_shared_until_it_has_had_its_use(tok, monkeypatch):
    monkeypatch.setattr(_grammar, "_MASKS_PER_COMPILATION", 10)
    guided = Guided.regex(tok, "x{30}")
    first = _grammar.compiled(guided._sequences.grammar)
    assert _grammar.compiled(Guided.regex(builtin_tokenizer("bpe"), "x{30}")._sequences.grammar) is first
    assert tok.decode(sample(guided, tok, seed=0)[:-1]) == "x" * 30
    assert _grammar.compiled(guided._sequences.grammar) is not first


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
