"""The processor that a client sends to SGLang. As a script, this prints it as it is sent."""

import mixed_traffic
from recording import SglangRecorder
from sglang.srt.sampling.custom_logit_processor import CustomLogitProcessor

from tokstress.offload import for_engine

Mixed = for_engine("sglang", mixed_traffic.processors)


class Recorded(SglangRecorder, CustomLogitProcessor):
    def __call__(self, logits, custom_param_list=None):
        return Mixed()(super().__call__(logits, custom_param_list), custom_param_list)


if __name__ == "__main__":
    import for_sglang

    print(for_sglang.Mixed.to_str(), for_sglang.Recorded.to_str(), sep="\n")
