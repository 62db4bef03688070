"""Sound subjects of every shape. Any finding on one of them is a false alarm."""

import asyncio
import dataclasses
import functools
import queue
import random
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

from tokstress.scenarios import builtin_tokenizer


def slow():
    from transformers import ByT5Tokenizer

    return ByT5Tokenizer(extra_ids=4)


def bare():
    return builtin_tokenizer("wordpiece").backend_tokenizer


class EncodeAndDecodeOnly:
    def __init__(self):
        self._tok = builtin_tokenizer()

    def encode(self, text):
        return self._tok.encode(text)

    def decode(self, ids):
        return self._tok.decode(ids)


class Locked:
    def __init__(self):
        self._tok, self._lock = builtin_tokenizer(), threading.Lock()

    def encode(self, text, **options):
        with self._lock:
            return self._tok.encode(text, **options)

    def decode(self, ids):
        return self._tok.decode(ids)


class SpinLocked(Locked):
    def encode(self, text, **options):
        while not self._lock.acquire(blocking=False):
            time.sleep(0)
        try:
            return self._tok.encode(text, **options)
        finally:
            self._lock.release()


class OneWorkerThread:
    """Its thread would not survive a fork."""

    def __init__(self):
        self._jobs = queue.SimpleQueue()
        threading.Thread(target=self._work, args=(builtin_tokenizer(),), daemon=True).start()

    def _work(self, tok):
        while True:
            future, text, limit = self._jobs.get()
            try:
                future.set_result(tok.encode(text, max_length=limit))
            except Exception as error:
                future.set_exception(error)

    def encode(self, text, max_length=None):
        self._jobs.put((future := Future(), text, max_length))
        return future.result()


class Coroutines:
    def __init__(self):
        self._tok, self._one = builtin_tokenizer(), ThreadPoolExecutor(1)

    async def encode(self, text, **options):
        call = functools.partial(self._tok.encode, text, **options)
        return await asyncio.get_running_loop().run_in_executor(self._one, call)


class Cached(Locked):
    def __init__(self):
        super().__init__()
        self._cached = functools.lru_cache(64)(lambda text, n: tuple(Locked.encode(self, text, max_length=n)))

    def encode(self, text, max_length=None):
        return list(self._cached(text, max_length))


@dataclasses.dataclass
class Prompt:
    pieces: list
    length: int


class Service(Locked):
    """Has methods that count, change and act, none of which the oracle may hold to its rule."""

    def __init__(self):
        super().__init__()
        self.served, self._prefix = 0, ""

    def encode(self, text, **options):
        self.served += 1
        return super().encode(self._prefix + text, **options)

    def prompt(self, text: str, limit: int = 512) -> Prompt:
        ids = self.encode(text, max_length=limit)
        return Prompt(ids, len(ids))

    def ticket(self, text):
        self.tickets = getattr(self, "tickets", 0) + 1
        return self.tickets

    def timed(self, text):
        return {"ids": self.encode(text), "at": time.monotonic()}

    def prefix(self, text):
        self._prefix = text

    def save(self, text):
        raise SystemExit("a method that acts must never be called")


class OptionsThatWaitOrSample(Locked):
    def encode(self, text, delay=0, shuffled=False):
        time.sleep(delay)
        ids = super().encode(text)
        return random.sample(ids, len(ids)) if shuffled else ids


class Chatty(Locked):
    def encode(self, text, **options):
        print("encoding", repr(text)[:40])
        return super().encode(text, **options)


def warmed_up():
    """Tokenizes a batch while it is built, which starts the backend's thread pool unless that is off."""
    wrapper = Locked()
    wrapper._tok(["one", "two", "three"] * 50)
    return wrapper


def processor():
    from transformers import WhisperFeatureExtractor, WhisperProcessor

    return WhisperProcessor(WhisperFeatureExtractor(), builtin_tokenizer())
