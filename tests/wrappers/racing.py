"""A program whose threads share tokenizers. It prints how many answers of each race were wrong, as JSON.

python racing.py [--protect] [--fork]

It does not leave the overlap to chance: at each step of a call, transformers' code lets other threads in.
"""

import argparse
import copy
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import protect
from tokstress_scenarios.controls.raw import translator

TEXT = "the boats come back before the rain <|endoftext|> and the wind"
THREADS, ROUNDS = 4, 6


def ids(*args, **options):
    return lambda tok: tok(*args, **options)["input_ids"]


def own_encoder():
    """A subclass that is defined after `protect`, and sets the backend by itself."""
    tok = builtin_tokenizer()

    class Own(type(tok)):
        def _encode_plus(self, text, *, max_length=None, **_):
            backend = self._tokenizer
            backend.enable_truncation(max_length) if max_length else backend.no_truncation()
            time.sleep(0.001)
            return {"input_ids": backend.encode_batch([text])[0].ids}

    tok.__class__ = Own
    return tok


def layout():
    """A library's subclass that sets the backend by itself, and takes a box for each word."""
    import transformers

    if transformers.__version__.startswith("4."):
        backend = builtin_tokenizer("wordpiece").backend_tokenizer
        return transformers.LayoutLMv2TokenizerFast(tokenizer_object=backend)
    return transformers.LayoutLMv2Tokenizer(vocab=builtin_tokenizer("wordpiece").get_vocab())


def boxed(**options):
    return ids(TEXT.split(), boxes=[[0, 0, 1, 1]] * len(TEXT.split()), **options)


def on_a_shallow_copy(tok):
    twin = copy.copy(tok)
    twin.truncation_side = "left"
    return twin(TEXT, max_length=3)["input_ids"]


def add_and_use(tok):
    """A special token is named first and added second. No call may come between the two."""
    token = f"<{threading.get_ident()} {time.perf_counter_ns()}>"
    tok.add_special_tokens({"mask_token": token})
    return len(tok.encode(token))


def special_ids_are_their_own(tok):
    found = tok.all_special_ids
    return None not in found and len(set(found)) == len(found)


CALLS = {
    "truncation": (builtin_tokenizer, [ids(TEXT), ids(TEXT, max_length=3), lambda tok: tok.tokenize(TEXT)]),
    "padding": (builtin_tokenizer, [ids([TEXT, "a"]), ids([TEXT, "a"], padding="max_length", max_length=40)]),
    "special-tokens": (builtin_tokenizer, [ids(TEXT), ids(TEXT, split_special_tokens=True)]),
    "text-target": (translator, [ids(TEXT), ids(text_target=TEXT), lambda tok: tok.encode(TEXT)]),
    "add-tokens": (builtin_tokenizer, [add_and_use, special_ids_are_their_own, ids(TEXT)]),
    "shallow-copies": (builtin_tokenizer, [on_a_shallow_copy, ids(TEXT, max_length=3)]),
    "layout": (layout, [boxed(), boxed(truncation=True, max_length=4)]),
    "subclass": (own_encoder, [ids(TEXT), ids(TEXT, max_length=3)]),
}


def give_way(frame, event, arg):
    """Stop just before the backend is used."""
    name = arg.__name__ if event == "c_call" else frame.f_code.co_name if event == "call" else ""
    if name in ("encode_batch", "_add_tokens"):
        time.sleep(0.001)


def answer(call, tok):
    try:
        return call(tok)
    except Exception as error:
        return repr(error)


def wrong_answers(tok, calls, right):
    def work(number):
        sys.setprofile(give_way)
        barrier.wait()
        turns = [(number + each) % len(calls) for each in range(ROUNDS * len(calls))]
        return sum(answer(calls[each], tok) != right[each] for each in turns)

    barrier = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as threads:
        return sum(threads.map(work, range(THREADS)))


def in_a_child_forked_amid_calls(tok, calls, right):
    stop = threading.Event()

    def keep_calling():
        while not stop.is_set():
            tok([TEXT * 50] * 4)

    (busy := threading.Thread(target=keep_calling)).start()
    time.sleep(0.01)
    if (child := os.fork()) == 0:
        try:
            os._exit(min(wrong_answers(tok, calls, right), 200))
        finally:
            os._exit(255)
    stop.set()
    busy.join()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def race(name, tok, run=wrong_answers):
    make, calls = CALLS[name]
    return run(tok, calls, [call(make()) for call in calls])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--protect", action="store_true")
    parser.add_argument("--fork", action="store_true")
    options = parser.parse_args()
    made_before = {name: make() for name, (make, _) in CALLS.items() if name != "subclass"}
    if options.protect:
        protect()
        protect()
    tokenizers = made_before | {"subclass": own_encoder()}
    run = in_a_child_forked_amid_calls if options.fork else wrong_answers
    print(json.dumps({name: race(name, tok, run) for name, tok in tokenizers.items()}))


if __name__ == "__main__":
    main()
