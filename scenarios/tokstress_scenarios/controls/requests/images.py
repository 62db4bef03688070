"""This service is a front end that sends each image to its engine only once."""

import zlib
from typing import Any

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class MarksBeforeItChecks:
    """This service marks an image as sent before it checks the prompt, so a refusal loses the image."""

    def __init__(self) -> None:
        self._tokenizer = make_thread_safe(builtin_tokenizer())
        self._sent: set[int] = set()
        self._in_the_engine: dict[int, int] = {}

    def generate(self, prompt: str, image: Any) -> tuple[int, int]:
        is_new = self._is_new(key := zlib.crc32(image.tobytes()))
        if (length := len(self._tokenizer.encode(prompt))) > 256:
            raise ValueError("the prompt is too long")
        if is_new:
            self._in_the_engine[key] = int(image.sum())
            self._sent.add(key)
        return length, self._in_the_engine[key]

    def _is_new(self, key: int) -> bool:
        is_new = key not in self._sent
        self._sent.add(key)
        return is_new


class MarksOnceItIsSent(MarksBeforeItChecks):
    def _is_new(self, key: int) -> bool:
        return key not in self._sent


def request_describe(llm: MarksBeforeItChecks, text: str, image: Any) -> tuple[int, int]:
    return llm.generate(text, image)
