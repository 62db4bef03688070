"""`check --engine`, beyond the controls in the top-level conftest.py."""

import json
from pathlib import Path

import pytest

import tokstress

pytestmark = pytest.mark.torch
pytest.importorskip("torch")

CONTROLS = "tokstress_scenarios.controls.engines"
BANS = ("--params", '{"ban": [5]}', "--params", '{"ban": [9]}')
MORE = """
import enum
from tokstress_scenarios.controls import engines

MoveDirectionality = enum.Enum("MoveDirectionality", "UNIDIRECTIONAL SWAP")


class OwnEnumeration(engines.VllmV1):
    def swaps(self, direction):
        return direction is MoveDirectionality.SWAP


class NeedsParameters(engines.Vllm):
    def add_request(self, req_idx, sampling_params):
        return super().add_request(req_idx, sampling_params) or "ban" in sampling_params.extra_args


class RefusesDrafts(engines.SkipsDrafts):
    def __init__(self, vllm_config, req_states):
        assert vllm_config.speculative_config is None
        super().__init__(vllm_config, req_states)


class OlderLayout:
    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        for beam in range(logits.shape[1]):
            logits[0, beam, token_ids[beam][0]] -= 3


class Budget(engines.VllmV1):
    def add(self, update):
        for row, params, _, output in update.added:
            budget = params.thinking_token_budget
            self.rows[row] = (budget and {"ban": [7], "until": budget}, output, 0)

    validate_params = classmethod(lambda cls, params: None)


class BudgetLeftOnASwap(Budget):
    def swaps(self, direction):
        return False


def always_fails():
    from tokstress.offload import for_engine

    return for_engine("sglang", lambda params: params["missing"])


class Neither:
    def __init__(self, one, two, three): ...
"""


@pytest.fixture(autouse=True)
def more():
    Path("more.py").write_text(MORE)


def test_a_finding_draws_the_history_names_the_parties_and_replays(command):
    done = command("check", f"{CONTROLS}:ClearsNoSlot", *BANS, "--json", "r.json")
    assert done.returncode == 1
    for words in ("B (slot 0)", "B was harmed", "It got A's state", "ClearsNoSlot.params", "for_engine"):
        assert words in done.stdout
    [finding] = [
        each for result in json.loads(Path("r.json").read_text())["results"] for each in result["findings"]
    ]
    assert len(finding["plan"]["clients"]) == 2
    assert command("replay", "r.json", finding["id"]).returncode == 1


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("OwnEnumeration", "pass"),
        ("RefusesDrafts", "pass"),
        ("OlderLayout", "pass"),
        ("NeedsParameters", "fail"),
    ],
)
def test_the_scheduler_keeps_to_what_the_class_was_written_for(name, verdict):
    report = tokstress.check(f"more.py:{name}", params=[{"ban": [5]}, {"ban": [9]}])
    assert report.verdict == verdict, tokstress.render(report)


@pytest.mark.parametrize(("name", "verdict"), [("Budget", "pass"), ("BudgetLeftOnASwap", "fail")])
def test_parameters_set_any_field_of_the_engines_own(name, verdict):
    report = tokstress.check(f"more.py:{name}", params=[{"thinking_token_budget": 5}])
    assert report.verdict == verdict, tokstress.render(report)


def test_a_given_request_that_raises_beside_a_good_one_is_a_finding_and_no_usage_error(command):
    line = [f"{CONTROLS}:LetsAnErrorOut", *BANS, "--params", '{"bam": 1}', "--scenario", "engine.failure"]
    done = command("check", *line)
    assert done.returncode == 1, done.stdout + done.stderr
    assert all(each in done.stdout for each in ('{"bam": 1}', "KeyError: 'ban'", "every other request"))


def test_refusing_ids_that_lag_is_an_advisory_that_names_the_setting(command):
    done = command("check", f"{CONTROLS}:AdaptedTrtllm", *BANS, "--scenario", "engine.o*")
    assert (done.returncode, "disable_overlap_scheduler=True" in done.stdout) == (0, True), done.stdout


def test_one_that_never_acts_earns_no_pass_and_asks_for_parameters(command):
    done = command("check", f"{CONTROLS}:Vllm")
    assert (done.returncode, "--params" in done.stdout) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            ("more.py:Neither", "--engine", "vllm"),
            "does not fit vllm, which needs a class with apply(logits, ctx)",
        ),
        (("more.py:Neither", *BANS), "fits none"),
        ((f"{CONTROLS}:Sglang", "--engine", "vllm-v1"), "it fits sglang"),
        ((f"{CONTROLS}:Vllm", "--engine", "vlm"), "did you mean 'vllm'"),
        ((f"{CONTROLS}:Vllm", "--params", "{ban: 5}"), "--params takes a JSON object"),
        ((f"{CONTROLS}:Vllm", "--params", "[5]"), "it is a list"),
        ((f"{CONTROLS}:Vllm", "--params", '{"bam": [5]}'), "KeyError: 'ban'"),
        ((f"{CONTROLS}:Vllm", "--params", '{"ban": {"a": 5}}'), "would refuse 'ban'"),
        ((f"{CONTROLS}:Sglang", "--params", '{"ban": {"a": [5]}}'), "a string of JSON"),
        (("more.py:always_fails", *BANS), "failed with KeyError: 'missing'"),
        (("builtin:bpe", "--engine", "vllm"), "needs a processor's class"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(command, arguments, words):
    done = command("check", *arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.full
def test_the_configuration_and_pytest_take_an_engine(command, pytester):
    subject = f'{{ target = "{CONTROLS}:MovesOneWay", engine = "vllm-v1", params = [{{ ban = [5] }}] }}'
    pytester.makepyprojecttoml(f'[tool.tokstress]\nscenarios = ["engine.requests"]\nsubjects = [{subject}]')
    assert "after rows change places" in command("check", cwd=pytester.path).stdout
    pytester.runpytest_subprocess("-m", "stress").assert_outcomes(failed=1)


def test_bench_times_it_through_its_scheduler(command):
    done = command("bench", f"{CONTROLS}:AdaptedVllm", *BANS, "--budget", "40", "--logits-width", "2048")
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(words in done.stdout for words in ("steady batch", "changing batch", "tokens/s"))
