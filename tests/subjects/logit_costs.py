"""Sound logits processors of each convention, and one that is slow."""

import time


def temperature():
    from transformers import TemperatureLogitsWarper

    return TemperatureLogitsWarper(0.7)


def slow_temperature():
    inner = temperature()

    def processor(input_ids, scores):
        time.sleep(0.01)
        return inner(input_ids, scores)

    return processor


def ends_after_three_tokens():
    def processor(token_ids: list[int], logits):
        if len(token_ids) >= 3:
            raise ValueError("the grammar has ended")
        return logits / 2

    return processor
