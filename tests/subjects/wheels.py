"""The engines' own processors, read unchanged from their wheels, which are in the folder `$ENGINE_WHEELS`.

    pip download --no-deps -d FOLDER vllm==0.36.0; ... vllm==0.33.0; ... sglang==1.0.1

Only the modules in `_REAL` are loaded. The rest of each engine needs a GPU, and is a stand-in.
"""

import importlib
import importlib.abc
import importlib.util
import json
import os
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch

VLLM, VLLM_V1, SGLANG = "vllm-0.36.0", "vllm-0.33.0", "sglang-1.0.1"
_REAL = (
    "vllm.v1.sample.logits_processor",
    "vllm.v1.worker.gpu.sample.logits_processor",
    "vllm.model_executor.models.ming_v3_asr_logits_processor",
    "sglang.srt.sampling.custom_logit_processor",
)


class _UvaBackedTensor:
    def __init__(self, size, dtype):
        self.gpu, self.np = torch.zeros(size, dtype=dtype), torch.zeros(size, dtype=dtype).numpy()

    def copy_to_uva(self):
        self.gpu = torch.tensor(self.np)


_STAND_INS = {
    "async_tensor_h2d": lambda data, device=None, dtype=None: torch.as_tensor(data, dtype=dtype),
    "UvaBackedTensor": _UvaBackedTensor,
    "LogitsProcessor": type("LogitsProcessor", (), {}),
    "Struct": type("Struct", (), {"__init_subclass__": lambda cls, **_: None}),
    "UNCOMMITTED_OUTPUT_IDS_KEY": "__uncommitted_output_ids__",
    "KEY_LOOKAHEAD": "lookahead",
    "VLLMValidationError": ValueError,
    "loads": json.loads,
}


def source(wheel, path):
    [file] = Path(os.environ["ENGINE_WHEELS"]).glob(f"{wheel}-*.whl")
    return zipfile.ZipFile(file).read(path).decode()


class _Importer(importlib.abc.Loader):
    def __init__(self, wheel):
        self._wheel = wheel

    def find_spec(self, name, *_):
        is_ours = name.partition(".")[0] in ("vllm", "sglang", "tensorrt_llm", "msgspec", "meteorjson")
        return importlib.util.spec_from_loader(name, self, is_package=True) if is_ours else None

    def exec_module(self, module):
        if not module.__name__.startswith(_REAL):
            module.__getattr__ = _stand_in
            return
        stem = module.__name__.replace(".", "/")
        path = f"{stem}/__init__.py" if stem.endswith("/logits_processor") else f"{stem}.py"
        exec(compile(source(self._wheel, path), path, "exec", dont_inherit=True), vars(module))


def _stand_in(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return _STAND_INS.get(name) or MagicMock()


def load(wheel, module):
    if not any(isinstance(each, _Importer) for each in sys.meta_path):
        sys.meta_path.insert(0, _Importer(wheel))
    return importlib.import_module(module)


def _class(wheel, module, name):
    return lambda: getattr(load(wheel, module), name)


def _zoos(name, **options):
    def factory():
        from transformers import AutoTokenizer

        cls = getattr(load("", "logits_processor_zoo.trtllm"), f"{name}LogitsProcessor")
        _loaded.tokenizer = _loaded.tokenizer or AutoTokenizer.from_pretrained("openai-community/gpt2")
        return cls(tokenizer=_loaded.tokenizer, **options)

    return factory


_loaded = SimpleNamespace(tokenizer=None)
ngrams = _class(VLLM, _REAL[2], "NoRepeatNGramLogitsProcessor")
min_p, logit_bias, min_tokens = (
    _class(VLLM_V1, _REAL[0], f"{each}LogitsProcessor") for each in ("MinP", "LogitBias", "MinTokens")
)
disallowed, thinking_budget, ocr_ngrams = (
    _class(SGLANG, _REAL[3], f"{each}Processor")
    for each in ("DisallowedTokensLogits", "Qwen3ThinkingBudgetLogit", "DeepseekOCRNoRepeatNGramLogit")
)
zoo_length = _zoos("GenLength", boost_factor=2.0)
zoo_last_phrase = _zoos("ForceLastPhrase", phrase=" Thank you very much.")
zoo_cite = _zoos("CiteFromPrompt")
zoo_choice = _zoos("MultipleChoice", choices=["1", "2"])
zoo_hallucination = _zoos("PreventHallucination")
zoo_trigger = _zoos("TriggerPhrase", phrase=" well, well", trigger_token_phrase=" rain")
