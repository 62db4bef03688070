"""Decoding loops and a schema that the offload tests share, some of them with other processes."""

import functools
import json

import pydantic
import torch

from tokstress.offload import CpuOffload, Guided
from tokstress.offload._ids import packed
from tokstress.offload._sequences import allows


class Person(pydantic.BaseModel, extra="forbid", strict=True):
    name: str = pydantic.Field(max_length=10)
    age: int = pydantic.Field(ge=0, le=120)
    tags: list[bool] = pydantic.Field(max_length=2)


SCHEMA = json.dumps(Person.model_json_schema())
WIDTH = 640


def allowed(scores):
    return (scores != -torch.inf).nonzero().flatten().tolist()


def next_tokens(processor, ids):
    return allowed(processor(ids, torch.zeros(WIDTH)))


def judge(tok, guided, *, is_whole=True):
    """Whether it lets a text be written, and ended if it is whole. Every mask on the way counts."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    by_byte = {byte: tok.convert_tokens_to_ids(token) for byte, token in bytes_to_unicode().items()}
    after = functools.cache(lambda ids: guided._sequences.allowed([packed(ids)])[0])

    def is_taken(text):
        ids = (*map(by_byte.get, text.encode()), *([tok.eos_token_id] if is_whole else []))
        return all(allows(after(ids[:length]), token) for length, token in enumerate(ids))

    return is_taken


def sample(processor, tok, seed, *, steps=80, ids=()):
    """Random tokens that a per-request processor allows, up to the stop token."""
    ids = list(ids)
    while len(ids) < steps and tok.eos_token_id not in ids:
        logits = torch.randn(len(tok), generator=torch.Generator().manual_seed(1000 * seed + len(ids)))
        ids.append(int(processor(ids, logits).argmax()))
    return ids


def tiny_model(seed=0, width=WIDTH):
    """Untrained, with a head that is wider than the built-in vocabulary."""
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(seed)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    return GPT2LMHeadModel(GPT2Config(vocab_size=width, bos_token_id=None, eos_token_id=None, **sizes)).eval()


@functools.cache
def distilgpt2():
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


def generate(job):
    prompt, processor = job
    ids = torch.tensor([prompt])
    options = {"max_new_tokens": 48, "pad_token_id": 50256, "attention_mask": torch.ones_like(ids)}
    return distilgpt2().generate(ids, logits_processor=[processor], **options)[0, len(prompt) :].tolist()


class Device:
    """A decoding loop of fixed shapes, as a server keeps on a lazy device. The ids stay with the host."""

    def __init__(self, name, batch, mark_step=lambda: None):
        generator = torch.Generator().manual_seed(batch)
        self.embedding = torch.randn(WIDTH, 8, generator=generator).to(name)
        self.head = torch.randn(8, WIDTH, generator=generator).to(name)
        self.ids = torch.arange(batch)[:, None]
        self.name, self.mark_step = name, mark_step

    def step(self, processor):
        last = self.ids[:, -1].clone().to(self.name)
        scores = processor(self.ids, torch.nn.functional.embedding(last, self.embedding) @ self.head)
        tokens = scores.max(-1).indices  # the lazy backend would run `argmax` on the CPU
        del scores
        self.mark_step()
        self.ids = torch.cat([self.ids, tokens.cpu()[:, None]], dim=1)


def every_other_row(tok, batch):
    return CpuOffload.per_row(
        [None if row % 2 else [Guided.json_schema(tok, SCHEMA)] for row in range(batch)]
    )
