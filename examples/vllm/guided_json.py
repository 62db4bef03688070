"""A logits processor for vLLM that holds each answer to the JSON schema in its request."""

import os

from transformers import AutoTokenizer

from tokstress.offload import Guided, for_engine

tokenizer = AutoTokenizer.from_pretrained(os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct"))


def processors(params):
    """`params` is the request's `vllm_xargs`. It cannot be nested, so the schema is a string."""
    return Guided.json_schema(tokenizer, params["schema"]) if "schema" in params else None


GuidedJson = for_engine("vllm", processors)
