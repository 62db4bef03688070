"""State follows the sequence, whatever the order of the calls."""

import random
import re
from collections import Counter

import pytest

pytest.importorskip("torch")
pytest.importorskip("llguidance")

import torch
from offload_loops import SCHEMA, WIDTH, Person, allowed, next_tokens, sample, tiny_model

from tokstress.offload import CpuOffload, Guided, _grammar
from tokstress.scenarios import builtin_tokenizer

pytestmark = pytest.mark.torch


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


@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize("do_sample", [False, True])
def test_an_assistant_with_another_vocabulary_works_or_is_named(tok, per_row, do_sample):
    other, guided = builtin_tokenizer("unigram"), Guided.json_schema(tok, SCHEMA)
    processor = CpuOffload.per_row([[guided]]) if per_row else guided
    options = {"assistant_model": tiny_model(1, len(other)), "assistant_tokenizer": other, "tokenizer": tok}
    try:
        [text] = generated(tiny_model(), tok, processor, ["the old"], do_sample=do_sample, **options)
    except ValueError as error:
        text = str(error)
    assert re.search("(?i)another vocabulary.* not supported", text) or Person.model_validate_json(text)
    assert "Make a new" not in text


def test_a_prompt_that_another_vocabulary_spells_longer_is_not_taken_for_output(tok):
    guided, [a] = Guided.regex(tok, "a+"), tok.encode("a")
    guided([[7]], torch.zeros(1, WIDTH + 1))
    for _ in range(2):
        with pytest.raises(ValueError, match="widths 641 and 640: another vocabulary"):
            guided([[7, a]], torch.zeros(1, WIDTH))
    assert allowed(guided([[7]], torch.zeros(1, WIDTH))[0]) == [a]
    assert allowed(guided([[7, a]], torch.zeros(1, WIDTH))[0]) == [a, tok.eos_token_id]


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


def test_generate_raises_if_another_processor_leaves_no_token_and_goes_on_while_a_beam_has_one(tok):
    model = tiny_model()
    with pytest.raises(ValueError, match=r"row 0 was already banned.*min_new_tokens"):
        generated(model, tok, Guided.regex(tok, "ab"), ["the"], min_new_tokens=5)
    assert generated(model, tok, Guided.regex(tok, "1|2{6}"), ["the"], min_new_tokens=5, num_beams=2) == [
        "2" * 6
    ]


def test_a_finished_row_may_be_left_with_no_token(tok):
    guided, scores = Guided.regex(tok, "a*"), torch.zeros(2, WIDTH)
    [a] = tok.encode("a")
    guided([[1], [2]], scores)
    scores[:, tok.eos_token_id] = -torch.inf
    assert [allowed(row) for row in guided([[1, tok.eos_token_id], [2, a]], scores)] == [[], [a]]
