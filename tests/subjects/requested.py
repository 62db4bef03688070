"""Services, and requests for them, that try the runner's corners."""

import asyncio
import dataclasses
import enum
import os
import queue
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import sleep
from typing import Literal

from tokstress.scenarios import builtin_tokenizer


class Side(enum.Enum):
    LEFT, RIGHT = range(2)


@dataclasses.dataclass
class Order:
    text: str
    side: Side = Side.LEFT


class Recorder:
    """It notes what it was given in a file, since it lives in other processes."""

    def note(self, *words):
        with open(os.environ["NOTES"], "a") as file:
            print(*words, file=file)


class Counter:
    def __init__(self):
        self.tokenizer = builtin_tokenizer()

    def count(self, text, limit=None):
        return len(self.tokenizer.encode(text, truncation=limit is not None, max_length=limit))


class Locked(Counter):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def count(self, text, limit=None):
        with self.lock:
            return super().count(text, limit)


class Slower(Counter):
    def count(self, text, limit=None):
        return [Counter.count(self, text, limit) for _ in range(3)][0]  # noqa: RUF015


class RefusesWhenBusy(Locked):
    """Its timeout is so short that it runs out behind any other call."""

    def count(self, text, limit=None):
        if not self.lock.acquire(timeout=0.001):
            raise RuntimeError("busy")
        try:
            time.sleep(0.002)
            return Counter.count(self, text, limit)
        finally:
            self.lock.release()


class Polls(Counter):
    """A lock that is polled, with a sleep that no patch can reach."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def count(self, text, limit=None):
        while not self.lock.acquire(blocking=False):
            sleep(0.0005)
        try:
            return super().count(text, limit)
        finally:
            self.lock.release()


class BatchesOnAThread(Counter):
    """Its thread starts with it, and waits a moment for more."""

    def __init__(self):
        super().__init__()
        self._jobs = queue.Queue()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            jobs = [self._jobs.get()]
            with suppress(queue.Empty):
                jobs.append(self._jobs.get(timeout=0.002))
            for future, arguments in jobs:
                future.set_result(Counter.count(self, *arguments))

    def count(self, text, limit=None):
        self._jobs.put((future := Future(), (text, limit)))
        return future.result(timeout=60)


class SharesAfterAWait(Counter):
    """When its one copy is not back within a minute, it uses the same one all the same."""

    def __init__(self):
        super().__init__()
        self._idle = queue.Queue()
        self._idle.put(None)

    def count(self, text, limit=None):
        try:
            self._idle.get(timeout=60)
        except queue.Empty:
            return super().count(text, limit)
        try:
            return super().count(text, limit)
        finally:
            self._idle.put(None)


class RacesWithItself:
    """One request adds up its halves on two threads, with no lock."""

    def __init__(self):
        self._threads = ThreadPoolExecutor(2)

    def count(self, text, limit=None):
        self.total = 0

        def add(part):
            total = self.total
            self.total = total + len(part)

        list(self._threads.map(add, (text, "and one more")))
        return self.total


def request_count(service, text, limit: Literal[None, 4]):
    return service.count(text, limit)


class Awaited:
    def __init__(self):
        self.lock, self.prefix = asyncio.Lock(), ""

    async def _held(self, text):
        self.prefix = text[:8]
        await asyncio.sleep(0.001)
        return self.prefix


class GoesOnAfterWaitFor(Awaited):
    async def label(self, text):
        try:
            await asyncio.wait_for(self.lock.acquire(), 30)
        except TimeoutError:
            return await self._held(text)
        try:
            self.prefix = text[:8]
            return await asyncio.to_thread(lambda: self.prefix)
        finally:
            self.lock.release()
