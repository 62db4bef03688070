"""Two text splitters that the plugin must catch, and one that it must pass."""

import threading

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class Racing:
    size = 8

    def __init__(self):
        self.tokenizer = builtin_tokenizer("bpe")

    def split_text(self, text):
        # The fault: one thread's truncation reaches another's count.
        if len(self.tokenizer.encode(text)) <= self.size:
            return [text]
        parts = self.tokenizer(text, truncation=True, max_length=self.size, return_overflowing_tokens=True)
        return self.tokenizer.batch_decode(parts["input_ids"])


class Sound(Racing):
    def __init__(self):
        self.tokenizer = make_thread_safe(builtin_tokenizer("bpe"))


class TiedToItsThread(Sound):
    def __init__(self):
        super().__init__()
        # The fault: no other thread sees this, and it cannot be pickled.
        self.settings = threading.local()
        self.settings.size = 12

    @property
    def size(self):
        return getattr(self.settings, "size", 8)
