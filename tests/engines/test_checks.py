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
            logits[0, beam, token_ids[beam][-1]] -= 3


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
        (("builtin:bpe", "--engine", "vllm"), "needs a processor's class"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(command, arguments, words):
    done = command("check", *arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_the_configuration_and_pytest_take_an_engine(command, pytester):
    subject = f'{{ target = "{CONTROLS}:MovesOneWay", engine = "vllm-v1", params = [{{ ban = [5] }}] }}'
    pytester.makepyprojecttoml(f'[tool.tokstress]\nscenarios = ["engine.requests"]\nsubjects = [{subject}]')
    assert "after rows change places" in command("check", cwd=pytester.path).stdout
    pytester.runpytest_subprocess("-m", "stress").assert_outcomes(failed=1)


def test_bench_times_it_through_its_scheduler(command):
    done = command("bench", f"{CONTROLS}:AdaptedVllm", *BANS, "--budget", "40", "--logits-width", "2048")
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(words in done.stdout for words in ("steady batch", "changing batch", "tokens/s"))
