"""The engines' own code. `tests/subjects/wheels.py` says how to get it; without it these skip."""

import ast
import dataclasses
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import tokstress
from tokstress._kinds.engines.history import Client, Setup
from tokstress._kinds.engines.schedulers import sglang, stand_ins
from tokstress._kinds.engines.schedulers.scheduler import Live

pytestmark = [pytest.mark.torch, pytest.mark.skipif("ENGINE_WHEELS" not in os.environ, reason="needs wheels")]
pytest.importorskip("torch")

SUBJECTS = Path(__file__).parents[1] / "subjects"
WHEELS = runpy.run_path(str(SUBJECTS / "wheels.py"))
_INTERFACE = "vllm/v1/worker/gpu/sample/logits_processor/interface.py"
_OLD_INTERFACE = "vllm/v1/sample/logits_processor/interface.py"


def fields_of(wheel, path, name):
    """In the order of its body, and then those that its methods set."""
    [cls] = [
        e for e in ast.parse(WHEELS["source"](WHEELS[wheel], path)).body if getattr(e, "name", "") == name
    ]
    declared = [e.target if isinstance(e, ast.AnnAssign) else getattr(e, "targets", [0])[0] for e in cls.body]
    stored = [e.attr for e in ast.walk(cls) if isinstance(e, ast.Attribute) and isinstance(e.ctx, ast.Store)]
    return [each.id for each in declared if isinstance(each, ast.Name)], stored


@pytest.mark.parametrize(
    ("wheel", "path", "name", "is_whole"),
    [
        ("VLLM", _INTERFACE, "LogitsContext", True),
        ("VLLM", _INTERFACE, "LogitsProcRequestState", True),
        ("VLLM_V1", _OLD_INTERFACE, "BatchUpdate", True),
        ("VLLM_V1", _OLD_INTERFACE, "MoveDirectionality", True),
        ("VLLM", "vllm/sampling_params.py", "SamplingParams", False),
        ("VLLM", "vllm/v1/worker/gpu/buffer_utils.py", "UvaBackedTensor", False),
        ("VLLM", "vllm/v1/worker/gpu/buffer_utils.py", "StagedWriteTensor", False),
    ],
)
def test_a_stand_in_has_the_real_types_fields(wheel, path, name, is_whole):
    cls, (declared, stored) = getattr(stand_ins, name), fields_of(wheel, path, name)
    ours = [each.name for each in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else cls)]
    assert ours == declared if is_whole else set(ours) <= {*declared, *stored}


def test_the_stand_in_has_every_public_field_of_vllms_sampling_parameters():
    declared, _ = fields_of("VLLM", "vllm/sampling_params.py", "SamplingParams")
    assert {each for each in declared if each[0] != "_"} == {*stand_ins.SAMPLING_FIELDS, "extra_args"}


def test_the_stand_ins_for_sglangs_request_and_parameters_have_the_real_fields():
    stored = fields_of("SGLANG", "sglang/srt/managers/req.py", "Req")[1]
    assert set(vars(sglang.Req(Live(0, Client("", ()), []), Setup(8)))) <= set(stored)
    declared, _ = fields_of("SGLANG", "sglang/srt/sampling/sampling_params.py", "SamplingParams")
    assert sglang.Sglang.fields <= set(declared)
    assert f'"{sglang.UNCOMMITTED}"' in WHEELS["source"](
        WHEELS["SGLANG"], "sglang/srt/sampling/sampling_params.py"
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "params", "cause"),
    [
        ("ngrams", [{"no_repeat_ngram_size": n} for n in (1, 2)], None),
        ("min_p", [{"min_p": 0.1}, {"min_p": 0.3}], None),
        ("logit_bias", [{"logit_bias": {"5": 2.0}}, {"logit_bias": {"9": -3.0}}], None),
        ("min_tokens", [{"min_tokens": n, "stop_token_ids": [n + 3]} for n in (4, 6)], None),
        ("thinking_budget", [{"thinking_budget": n} for n in (2, 5)], None),
        ("ocr_ngrams", [{"ngram_size": n, "window_size": 8} for n in (1, 2)], None),
        ("disallowed", [{"token_ids": [5]}, {"token_ids": [9]}], "between the requests"),
        ("zoo_choice", [], None),
        ("zoo_length", [], ".token_count"),
        ("zoo_last_phrase", [], r"\.iterators|with beams"),
        ("zoo_cite", [], ".prompt_token_ids"),
        ("zoo_hallucination", [], "PreventHallucinationLogitsProcessor."),
        ("zoo_trigger", [], r"\.iterators|with beams"),
    ],
)
def test_the_engines_own_processors_and_the_zoos(name, params, cause, pretrained):
    if name.startswith("zoo"):
        pytest.importorskip("logits_processor_zoo")
        pretrained("openai-community/gpt2")
    report = tokstress.check(f"{SUBJECTS}/wheels.py:{name}", params=params)
    is_right = report.passed if cause is None else re.search(cause, report.findings[0].cause)
    assert is_right, tokstress.render(report)


def alone(script):
    """In a process of its own, since loading a wheel changes what can be imported."""
    start = f"import sys, torch; sys.path.insert(0, {str(SUBJECTS)!r}); import wheels\n"
    return subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True, check=False)


def test_sglangs_finding_shows_without_tokstress():
    done = alone('wheels.disallowed()()(torch.zeros(2, 16), [{"token_ids": [5]}, {"token_ids": [9]}])')
    assert "AssertionError: custom_param_list" in done.stderr


ZOO = """
def scores(processor, request, prompt):
    logits = torch.zeros(1, 1, 50257)
    logits[0, 0, leader] = 1.0
    processor(request, logits, [prompt], None, None)
    return logits

for name, leader in {cases}:
    make = getattr(wheels, name)
    shared, own = make(), make()
    for _ in range(3):
        scores(shared, 1, [10, 11])
    print(name, torch.equal(scores(shared, 2, [20, 21]), scores(own, 2, [20, 21])))
"""


def test_the_zoos_findings_show_without_tokstress(pretrained):
    pytest.importorskip("logits_processor_zoo")
    rain = pretrained("openai-community/gpt2").encode(" rain")[0]
    cases = {
        "zoo_length": 5,
        "zoo_cite": 5,
        "zoo_hallucination": 5,
        "zoo_last_phrase": 50256,
        "zoo_trigger": rain,
    }
    done = alone(ZOO.format(cases=[*cases.items(), ("zoo_choice", 5)]))
    assert done.stdout.splitlines() == [*(f"{name} False" for name in cases), "zoo_choice True"], done.stderr


@pytest.mark.parametrize("name", ["zoo_last_phrase", "zoo_trigger"])
def test_the_zoos_findings_with_beams_show_without_tokstress(name, pretrained):
    pytest.importorskip("logits_processor_zoo")
    pretrained("openai-community/gpt2")
    done = alone(f"wheels.{name}()(1, torch.zeros(2, 1, 50257), [[10], [10]], None, None)")
    assert "IndexError" in done.stderr


ACCEPTED = {
    "vllm": """
loader = wheels.load(wheels.VLLM, "vllm.v1.worker.gpu.sample.logits_processor.loader")
assert loader._load_v2_logitsprocs_by_fqcns([cls := for_engine("vllm", bans)]) == [cls]
cls(None, None)
""",
    "vllm-v1": """
package = wheels.load(wheels.VLLM_V1, "vllm.v1.sample.logits_processor")
[cls] = package._load_logitsprocs_by_fqcns([for_engine("vllm-v1", bans)])
update = package.BatchUpdateBuilder(added=[(n, Ns(extra_args={"ban": n + 1}), [0], []) for n in range(2)])
update.moved.append((0, 1, package.MoveDirectionality.SWAP))
(processor := cls(None, "cpu", False)).update_state(update.get_and_reset(2))
assert processor.apply(torch.zeros(2, 4)).argmin(1).tolist() == [2, 1]
""",
    "sglang": """
module = wheels.load(wheels.SGLANG, "sglang.srt.sampling.custom_logit_processor")
processor = module.CustomLogitProcessor.from_str(for_engine("sglang", bans).to_str())
params = [{"ban": n, "__req__": Ns(origin_input_ids=[0], output_ids=[])} for n in (2, 1)]
entry = Ns(processor=processor, rows_host=[0, 1], rows=torch.arange(2))
info = Ns(facts=Ns(custom_logit_processor=True), custom_params=params, custom_logit_processors=[entry])
module.apply_custom_logit_processor(logits := torch.zeros(2, 4), info)
assert logits.argmin(1).tolist() == [2, 1]
""",
}


@pytest.mark.parametrize("engine", ACCEPTED)
def test_the_engines_own_code_accepts_our_adapter(engine):
    done = alone(
        "from types import SimpleNamespace as Ns\nfrom tokstress.offload import for_engine\n"
        "def bans(p): return lambda ids, row: row.index_fill(0, __import__('torch').tensor(p['ban']), -1.0)\n"
        + ACCEPTED[engine]
    )
    assert done.returncode == 0, done.stderr
