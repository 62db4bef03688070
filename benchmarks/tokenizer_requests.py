"""The requests whose check `check_cost.py` times."""

from typing import Literal


def request_encode(tok, text, max_length: Literal[None, 8]):
    return tok(text, truncation=max_length is not None, max_length=max_length)["input_ids"]


def request_stream(tok, ids):
    for end in range(1, min(len(ids), 8) + 1):
        yield tok.decode(ids[:end])
