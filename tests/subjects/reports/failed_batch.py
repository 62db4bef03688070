"""When the provider raises, the batch's callers wait for ever.

Rebuilt from the description in NVIDIA-NeMo/Guardrails, pull request 2084.
"""

import asyncio
import itertools


class Broken:
    def __init__(self):
        self._queued, self._results, self._ids, self._finished = {}, {}, itertools.count(), None

    async def _provider(self, texts):
        await asyncio.sleep(0.001)
        if any(len(each) > 8000 for each in texts):
            raise ValueError("the input is longer than the model's context")
        return [[len(each), each.count(" ")] for each in texts]

    async def _run_batch(self):
        await asyncio.sleep(0.005)
        finished, batch, self._finished, self._queued = self._finished, self._queued, None, {}
        self._results.update(zip(batch, await self._embed(list(batch.values())), strict=True))
        finished.set()

    async def _embed(self, texts):
        return await self._provider(texts)

    async def embedding(self, text):
        self._queued[mine := next(self._ids)] = text
        if self._finished is None:
            self._finished = asyncio.Event()
            self._task = asyncio.create_task(self._run_batch())
        await self._finished.wait()
        if isinstance(result := self._results.pop(mine), Exception):
            raise result
        return result


class Fixed(Broken):
    async def _embed(self, texts):
        rows = await asyncio.gather(*(self._provider([each]) for each in texts), return_exceptions=True)
        return [each if isinstance(each, Exception) else each[0] for each in rows]


async def request_embed(index, text):
    return await index.embedding(text)
