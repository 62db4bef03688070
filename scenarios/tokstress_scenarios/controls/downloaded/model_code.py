"""This module stands for code that comes with a model.

It can be imported only once its folder is on the path.
"""

from typing import Any


class ModelsOwnTokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self.inner = tokenizer

    def encode(self, text: str, **options: Any) -> Any:
        return self.inner.encode(text, **options)
