import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import recording
from mixed_traffic import FAILS_HALF_WAY, GOOD, LENGTH, MALFORMED, MODEL

HERE = Path(__file__).parent
EXAMPLE = json.loads((HERE.parents[2] / "examples/vllm/request.json").read_text())
WATCH = ["tokstress", "watch", "--", str(Path(sys.executable).with_name("vllm"))]
CROWDED = {"max_num_seqs": 3, "max_num_batched_tokens": 24, "block_size": 32, "num_gpu_blocks_override": 4}
DRAFTS = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2, "prompt_lookup_min": 1}


def was_preempted_and_chunked(calls):
    resumed = [e for e in calls if e["call"] == "add_request" and e["prefill_len"] > e["prompt_len"]]
    steps = [each for each in calls if each["call"] == "apply"]
    chunks = [
        e
        for e in steps
        if any(p + 1 < r["prefill_len"] for p, r in zip(e["pos"], e["requests"], strict=True))
    ]
    return resumed and chunks


def had_drafts(calls):
    return any(any(each.get("expanded_local_pos", ())) for each in calls)


@pytest.mark.parametrize(
    ("options", "happened"),
    [(CROWDED, was_preempted_and_chunked), ({"max_num_seqs": 6, "speculative_config": DRAFTS}, had_drafts)],
    ids=["preemption", "drafts"],
)
def test_each_good_request_gets_its_own_ids_and_our_stand_in_can_make_the_same_calls(
    environment, alone, options, happened
):
    done = subprocess.run(
        [sys.executable, HERE / "for_vllm.py", json.dumps(options)],
        env=environment | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"},
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    answers = json.loads(Path("answers.json").read_text())
    assert {name: answers[name]["ids"] for name in GOOD} == alone
    assert {answers[name]["finish"] for name in FAILS_HALF_WAY} == {"repetition"}
    assert "this request was told to fail" in done.stdout + done.stderr

    real = recording.read(Path(recording.CALLS).rename("real.jsonl"))
    assert happened(real)
    recording.replay_in_vllms_stand_in(real)
    assert recording.read() == real


def chat(number, **more):
    return {"model": MODEL, "messages": [{"role": "user", "content": f"Name a colour, {number}."}], **more}


def test_the_server_outlives_bad_requests_serves_the_example_and_passes_watch(serving, alone):
    line = [*WATCH, "serve", MODEL, "--logits-processors", "guided_json:GuidedJson", "for_vllm:Mixed"]
    line += ["--worker-cls", "vllm_worker.Worker", "--enforce-eager", "--dtype", "float32"]
    line += ["--max-model-len", "256", "--max-num-seqs", "8", "--kv-cache-memory-bytes", str(128 << 20)]
    line += ["-cc", '{"custom_ops":["none"]}', "--kernel-config", '{"enable_jit_warmup":false}']
    with serving(*line, "--renderer-num-workers", "4", ready="/health") as server:
        usual = {"model": MODEL, "temperature": 0, "max_tokens": LENGTH, "return_token_ids": True}
        bodies = {
            name: usual | {"prompt": text, "vllm_xargs": params}
            for name, (text, params) in (GOOD | FAILS_HALF_WAY | MALFORMED).items()
        }
        bodies["nested"] = usual | {"prompt": "A", "vllm_xargs": {"schema": {"type": "object"}}}
        for n in range(4):
            bodies[n] = usual | {"prompt": f"Count {n}", "max_tokens": 1, "bad_words": ["red", f"blue {n}"]}
            bodies[n] |= {"truncate_prompt_tokens": 2} if n % 2 else {}
        answers = server.send_at_once("/v1/completions", bodies)

        assert {name for name, (status, _) in answers.items() if status != 200} == {"malformed", "nested"}
        assert answers["malformed"][0] == answers["nested"][0] == 400
        choices = {name: body["choices"][0] for name, (status, body) in answers.items() if status == 200}
        assert {name: choices[name]["token_ids"] for name in GOOD} == alone
        assert {choices[name]["finish_reason"] for name in FAILS_HALF_WAY} == {"length"}
        assert choices["cannot be spelt"]["text"] in ("", "a")
        assert "this request was told to fail" in server.log

        status, answer = server.send("/v1/chat/completions", EXAMPLE)
        assert status == 200, answer
        assert answer["choices"][0]["finish_reason"] == "stop"
        schema = json.loads(EXAMPLE["vllm_xargs"]["schema"])
        jsonschema.validate(json.loads(answer["choices"][0]["message"]["content"]), schema)
        assert server.stop() == 0, server.log


def test_the_front_end_alone_passes_watch(serving):
    with serving(*WATCH, "launch", "render", MODEL, "--renderer-num-workers", "4", ready="/health") as server:
        kinds = [{}, {"bad_words": ["red", "dark blue"]}, {"truncate_prompt_tokens": 8}]
        for _ in range(5):
            answers = server.send_at_once(
                "/v1/chat/completions/render", {n: chat(n, **kinds[n % 3]) for n in range(18)}
            )
            assert {status for status, _ in answers.values()} == {200}, answers
        assert server.stop() == 0, server.log
