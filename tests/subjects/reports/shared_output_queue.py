"""Each request takes whatever result is next in the stage's queue.

Rebuilt from the description in vllm-project/vllm-omni, issue 293.
"""

import asyncio
import itertools
import queue
import threading
import time


class Broken:
    def __init__(self):
        self._inbox, self._outbox, self._ids = queue.Queue(), queue.Queue(), itertools.count()
        threading.Thread(target=self._stage, daemon=True).start()

    def _stage(self):
        while True:
            request_id, prompt = self._inbox.get()
            time.sleep(0.001)
            self._outbox.put((request_id, prompt[::-1][:40]))

    def _collect(self, request_id):
        return None if self._outbox.empty() else self._outbox.get_nowait()[1]

    async def generate(self, prompt):
        self._inbox.put((request_id := next(self._ids), prompt))
        while (result := self._collect(request_id)) is None:
            await asyncio.sleep(0.001)
        return result


class Fixed(Broken):
    def __init__(self):
        super().__init__()
        self._results = {}

    def _collect(self, request_id):
        while not self._outbox.empty():
            self._results.update([self._outbox.get_nowait()])
        return self._results.pop(request_id, None)


async def request_generate(omni, text):
    return await omni.generate(text)
