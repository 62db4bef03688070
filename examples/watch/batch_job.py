"""A batch job whose threads share a tokenizer. Some of its calls truncate, and some do not."""

import time
from concurrent.futures import ThreadPoolExecutor

from tokstress.scenarios import builtin_tokenizer

tokenizer = builtin_tokenizer()


def process(document: str) -> list[int]:
    length = len(tokenizer(document)["input_ids"])
    time.sleep(0.02)  # stands for the rest of the work
    return tokenizer(document, truncation=True, max_length=min(length, 8))["input_ids"]


with ThreadPoolExecutor(4) as pool:
    done = list(pool.map(process, ["The boats come back before the rain."] * 40))
print(f"{len(done)} documents")
