"""Sends a processor to a worker, as a serving engine does with each request.

python engine.py queue|cloudpickle FACTORY
"""

import multiprocessing
import pickle
import queue
import sys

import cloudpickle
import processors
import torch

PATIENCE = 10


def work(requests, answers):
    processors.builtin_tokenizer()  # the imports are slow, and no part of the wait
    answers.put("ready")
    sent = requests.get()
    processor = pickle.loads(sent) if isinstance(sent, bytes) else sent
    answers.put(int(processor([], torch.zeros(len(processor.tokenizer))).isfinite().sum()))


def main(transport, factory):
    context = multiprocessing.get_context("spawn")
    requests, answers = context.Queue(), context.Queue()
    worker = context.Process(target=work, args=(requests, answers), daemon=True)
    processor = getattr(processors, factory)()
    sent = cloudpickle.dumps(processor) if transport == "cloudpickle" else processor
    worker.start()
    answers.get()
    requests.put(sent)
    print("put() succeeded")
    try:
        print(f"the worker allows {answers.get(timeout=PATIENCE)} tokens")
    except queue.Empty:
        sys.exit(f"no answer in {PATIENCE} s; a server would wait for ever")


if __name__ == "__main__":
    main(*sys.argv[1:])
