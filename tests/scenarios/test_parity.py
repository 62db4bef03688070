"""`--against`: what it catches, how small it makes that, and what it does not take for a fault."""

import json
import runpy
from pathlib import Path

import pytest

import tokstress
from tokstress import UsageError, render
from tokstress._core.settings import Settings, Waiver
from tokstress._kinds.tokenizers.parity.calls import texts_in
from tokstress._run import discovery
from tokstress._run.loop import run_check
from tokstress._run.targets import recipe_for
from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers._fast import encoder

SWAPS = "tokstress_scenarios.controls.swaps"


@pytest.fixture
def against(server):
    def against(target, reference, *scenarios, **settings):
        recipe = recipe_for(target, against=reference)
        *_, report = run_check(
            server, recipe, discovery.select(scenarios or ["parity.*"]), Settings(**settings)
        )
        return report

    return against


@pytest.mark.parametrize(
    ("name", "reference", "scenario", "calls"),
    [
        ("CachesPrefixes", "bpe", "parity.histories", 2),
        ("IgnoresAnOption", "bpe", "parity.options", 2),
        ("skips_normalisation", "unigram", "parity.texts", 1),
    ],
)
@pytest.mark.full(but=1)
def test_a_finding_has_the_fewest_calls_and_under_20_characters(against, name, reference, scenario, calls):
    [finding] = against(f"{SWAPS}:{name}", f"builtin:{reference}", scenario).findings
    assert len(finding.plan.calls) == calls
    assert max(len(text) for each in finding.plan.calls for text in texts_in(each)) < 20


def test_the_command_shows_the_tokens_side_by_side_and_the_finding_replays(command):
    line = ("check", f"{SWAPS}:CachesPrefixes", "--against", "builtin:bpe", "--scenario=parity.histories")
    done = command(*line, "--json=r.json")
    rows = [
        each.split()[0]
        for each in done.stdout.splitlines()
        if each.startswith(("  reference ", "  subject "))
    ]
    assert (done.returncode, rows) == (1, ["reference", "subject"]), done.stdout
    assert command("replay", "r.json").returncode == 1
    report = json.loads(Path("r.json").read_text())
    report["subject"]["target"] = f"{SWAPS}:CachesUpToASpecialToken"
    Path("r.json").write_text(json.dumps(report))
    assert command("replay", "r.json").returncode == 0


def test_the_users_corpus_finds_what_no_generated_text_has(against):
    class Stumbles:
        def __init__(self):
            self.tok = builtin_tokenizer()

        def encode(self, text):
            return self.tok.encode(text.replace("Zanzibar", "Z"))

    assert against(Stumbles, "builtin:bpe", "parity.texts").passed
    [finding] = against(
        Stumbles, "builtin:bpe", "parity.texts", texts=("We sail for Zanzibar at noon.",)
    ).findings
    assert texts_in(finding.plan.calls[0]) == ["Zanzibar"]


@pytest.mark.full
def test_a_shortcut_that_only_a_long_text_takes_is_tried(against):
    class CutsLongTexts:
        def __init__(self):
            self.tok = builtin_tokenizer()

        def encode(self, text):
            return [n for start in range(0, len(text), 9001) for n in self.tok.encode(text[start:][:9001])]

    assert against(CutsLongTexts, "builtin:bpe", "parity.texts").verdict == "fail"


@pytest.mark.full
def test_each_option_that_it_gets_wrong_is_told_and_a_waiver_covers_only_its_own(against):
    class DropsTwo:
        def __init__(self):
            self.tok = builtin_tokenizer()

        def encode(self, text, split_special_tokens=False, padding=False, max_length=None):
            return self.tok.encode(text)

    first, second = against(DropsTwo, "builtin:bpe", "parity.options").findings
    waiver = Waiver(finding=first.id, reason="known", expires="2999-01-01")
    assert [e.id for e in against(DropsTwo, "builtin:bpe", "parity.options", waivers=[waiver]).findings] == [
        second.id
    ]


def test_an_engine_with_results_of_its_own_passes_by_its_ids(against):
    fastokens = pytest.importorskip("fastokens")
    builtin_tokenizer().backend_tokenizer.save("tokenizer.json")
    path, name = str(Path("tokenizer.json").resolve()), fastokens.__name__
    report = against(lambda: __import__(name).Tokenizer.from_file(path), "builtin:bpe", "parity.histories")
    assert report.passed, render(report)


def test_no_pass_is_earned_where_nothing_could_be_compared(against, run):
    def sampling():
        tok = builtin_tokenizer()
        tok.backend_tokenizer.model.dropout = 0.5
        return tok

    class OtherMethods:
        def ids(self, text):
            return [1]

    assert "sampling" in against("builtin:bpe", sampling, "parity.texts").results[0].reason
    assert "no method in common" in against("builtin:bpe", OtherMethods, "parity.texts").results[0].reason
    alone = run("builtin:bpe", "parity.*")
    assert (alone.verdict, "--against" in alone.results[0].reason) == ("inconclusive", True)


def test_the_library_takes_a_factory_and_a_reference_that_cannot_be_built_is_bad_usage():
    report = tokstress.check(
        "builtin:bpe", against=lambda: builtin_tokenizer("wordpiece"), scenarios="parity.histories"
    )
    assert report.verdict == "fail"
    with pytest.raises(UsageError, match="cannot import nowhere"):
        tokstress.check("builtin:bpe", against="nowhere:make", scenarios="race.truncation")


@pytest.mark.parametrize(
    "name",
    [
        "builtin",
        pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.hub),
        pytest.param("google-t5/t5-small", marks=pytest.mark.hub),
    ],
)
@pytest.mark.full(but=1)
def test_fast_equals_the_raw_tokenizer_on_a_sample_of_the_benchmark(name, pretrained, monkeypatch):
    monkeypatch.setattr(encoder, "SHORTEST", 0)
    compare = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/fast_parity.py"))["compare"]
    assert compare(builtin_tokenizer() if name == "builtin" else pretrained(name), 2000, 30) == []


@pytest.mark.full
def test_fast_passes_beside_the_tokenizer_that_it_wraps(server):
    recipe = recipe_for("builtin:bpe", "fast", against="builtin:bpe")
    *_, report = run_check(server, recipe, discovery.select(["parity.*"]), Settings())
    assert [each.verdict for each in report.results] == ["pass"] * 4, render(report)
