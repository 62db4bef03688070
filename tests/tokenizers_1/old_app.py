"""The same team's code before the move."""

from transformers import PreTrainedTokenizerFast

from tokstress.wrappers import make_thread_safe


class Encoder:
    def __init__(self):
        self._tokenizer = make_thread_safe(PreTrainedTokenizerFast(tokenizer_file="tokenizer.json"))

    def encode(self, text, max_length=None):
        return self._tokenizer.encode(text, truncation=bool(max_length), max_length=max_length)
