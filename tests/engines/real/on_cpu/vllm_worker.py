"""vLLM's CPU worker, for a wheel that was built for CUDA.

Only attention is ours, in plain torch. The server, scheduler, model runner and sampler are vLLM's own, and
its Triton kernels run in Triton's interpreter.
"""

import functools

import torch
from triton.runtime.interpreter import InterpreterBuilder
from vllm import _cpu_ops


def write_to_cache(key, value, key_cache, value_cache, slots, *_, **__):
    block_size, tokens = key_cache.shape[2], (slots >= 0).nonzero().flatten()
    blocks, offsets = slots[tokens] // block_size, slots[tokens] % block_size
    key_cache[blocks, :, offsets] = key[tokens]
    value_cache[blocks, :, offsets] = value[tokens]


def read_from_cache(cache, blocks, length):
    """From `[blocks, heads, block size, width]` to `[heads, length, width]`."""
    used = blocks[: (length - 1) // cache.shape[2] + 1].long()
    return cache[used].transpose(0, 1).flatten(1, 2)[:, :length]


def attention(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    for request, length in enumerate(seq_lens.tolist()):
        start, end = query_start_loc[request : request + 2].tolist()
        causal = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        attended = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1),
            read_from_cache(key_cache, block_table[request], length),
            read_from_cache(value_cache, block_table[request], length),
            causal,
            scale=scale,
            enable_gqa=True,
        )
        output[start:end] = attended.transpose(0, 1)


def with_a_boolean_mask(method, position):
    """The interpreter holds a mask of the n-gram drafter as integers, and would then refuse it."""

    @functools.wraps(method)
    def call(self, *arguments):
        arguments[position].data = arguments[position].data.astype(bool)
        return method(self, *arguments)

    return call


torch.ops._C.init_cpu_memory_env = lambda nodes: None
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
_cpu_ops.cpu_attn_reshape_and_cache = write_to_cache
_cpu_ops.cpu_attention_with_kv_cache = attention
InterpreterBuilder.create_masked_load = with_a_boolean_mask(InterpreterBuilder.create_masked_load, 1)
InterpreterBuilder.create_masked_store = with_a_boolean_mask(InterpreterBuilder.create_masked_store, 2)

from vllm.v1.worker.cpu_worker import CPUWorker as Worker  # noqa: E402, F401
