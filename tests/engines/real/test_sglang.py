import subprocess
import sys
from pathlib import Path

import recording
from mixed_traffic import FAILS_HALF_WAY, GOOD, LENGTH, MALFORMED, MODEL

LINE = [
    *("sglang.launch_server", "--model-path", MODEL, "--device", "cpu", "--dtype", "float32"),
    *("--attention-backend", "torch_native", "--sampling-backend", "pytorch", "--skip-server-warmup"),
    *("--context-length", "512", "--max-total-tokens", "2048", "--max-running-requests", "8"),
    "--enable-custom-logit-processor",
]


def bodies(requests, processor):
    return {
        name: {
            "text": text,
            "custom_logit_processor": processor,
            "sampling_params": {
                "temperature": 0,
                "max_new_tokens": LENGTH,
                "custom_params": {"name": name, **params},
            },
        }
        for name, (text, params) in requests.items()
    }


def test_the_server_outlives_bad_requests_and_our_stand_in_can_make_the_same_calls(
    serving, environment, alone
):
    line = [sys.executable, Path(__file__).with_name("for_sglang.py")]
    *_, ours, recorded = subprocess.check_output(line, env=environment, text=True).splitlines()
    with serving(*LINE, ready="/model_info") as server:
        for processor in (ours, recorded):
            answers = server.send_at_once("/generate", bodies(GOOD | FAILS_HALF_WAY | MALFORMED, processor))
            assert {name: answers[name][1]["output_ids"] for name in GOOD} == alone, server.log
            for name in FAILS_HALF_WAY | MALFORMED:
                status, told = answers[name]
                assert (status, "The logits processor of this request failed" in str(told)) == (400, True), (
                    told
                )
        assert "this request was told to fail" in server.log

        nested = {"nested": ("A", {"json": {"properties": {"age": {"type": "integer"}}}})}
        assert server.send_at_once("/generate", bodies(nested, ours))["nested"][0] == 400
        for name, body in bodies(GOOD, ours).items():
            assert server.send("/generate", body)[1]["output_ids"] == alone[name]

    real = recording.read(Path(recording.CALLS).rename("real.jsonl"))
    assert any(row["uncommitted"] for call in real for row in call["rows"])
    assert any({"raises", "stateful"} <= {row["name"] for row in call["rows"]} for call in real)
    recording.replay_in_sglangs_stand_in(real)
    assert recording.read() == real
