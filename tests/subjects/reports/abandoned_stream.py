"""A stream that is left early keeps one of the engine's 128 instances.

Rebuilt from the description in InternLM/lmdeploy, issue 1848.
"""

import asyncio


class Broken:
    def __init__(self):
        self._free = set(range(128))

    async def _take(self):
        while not self._free:
            await asyncio.sleep(0.1)
        return self._free.pop()

    async def _tokens(self, prompt):
        for word in prompt.split()[:6]:
            await asyncio.sleep(0)
            yield word

    async def generate(self, prompt):
        instance = await self._take()
        try:
            async for token in self._tokens(prompt):
                yield token
        except Exception:
            self._free.add(instance)
            raise
        self._free.add(instance)


class Fixed(Broken):
    async def generate(self, prompt):
        instance = await self._take()
        try:
            async for token in self._tokens(prompt):
                yield token
        finally:
            self._free.add(instance)


async def request_stream(engine, text):
    async for token in engine.generate(text):
        yield token
