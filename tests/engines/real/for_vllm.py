"""The processors that vLLM is started with. As a script, this serves one batch through `LLM`."""

import json
import sys
from pathlib import Path

import mixed_traffic
from recording import VllmRecorder
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from tokstress.offload import for_engine

Mixed = for_engine("vllm", mixed_traffic.processors)


class Recorder(VllmRecorder, LogitsProcessor):
    pass


def serve(options):
    from vllm import LLM, SamplingParams

    llm = LLM(
        mixed_traffic.MODEL,
        worker_cls="vllm_worker.Worker",
        logits_processors=["for_vllm:Mixed", "for_vllm:Recorder"],
        enforce_eager=True,
        dtype="float32",
        compilation_config={"custom_ops": ["none"]},
        kernel_config={"enable_jit_warmup": False},
        kv_cache_memory_bytes=128 << 20,
        enable_prefix_caching=False,
        max_model_len=64,
        **options,
    )
    every = mixed_traffic.GOOD | mixed_traffic.FAILS_HALF_WAY
    names = ["stateful", "guided", "raises", "bad words", "cannot be spelt", "plain"]
    params = [
        SamplingParams(
            temperature=0, max_tokens=mixed_traffic.LENGTH, extra_args={"name": name, **every[name][1]}
        )
        for name in names
    ]
    results = llm.generate([every[name][0] for name in names], params, use_tqdm=False)
    return {
        name: {"ids": list(result.outputs[0].token_ids), "finish": result.outputs[0].finish_reason}
        for name, result in zip(names, results, strict=True)
    }


if __name__ == "__main__":
    Path("answers.json").write_text(json.dumps(serve(json.loads(sys.argv[1]))))
