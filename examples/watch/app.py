"""A FastAPI app whose two endpoints share a tokenizer. FastAPI runs them on a pool of threads."""

import os

from fastapi import FastAPI

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

api = FastAPI()
tokenizer = builtin_tokenizer()
if os.environ.get("CURED"):
    tokenizer = make_thread_safe(tokenizer)


@api.get("/count")
def count(text: str) -> int:
    return len(tokenizer(text)["input_ids"])


@api.get("/preview")
def preview(text: str) -> str:
    return tokenizer.decode(tokenizer(text, truncation=True, max_length=8)["input_ids"])
