"""The caller who fetches for all is cancelled, and its future stays.

Rebuilt from the description in odysseus-dev/odysseus, issue 6173.
"""

import asyncio


class Broken:
    def __init__(self):
        self._cache, self._pending = {}, {}

    async def _fetch(self, key):
        await asyncio.sleep(0.002)
        return len(key)

    async def cached(self, key):
        if key in self._cache:
            return self._cache[key]
        if key in self._pending:
            return await self._pending[key]
        self._pending[key] = shared = asyncio.get_running_loop().create_future()
        try:
            self._cache[key] = value = await self._fetch(key)
        except Exception as error:
            self._pending.pop(key).set_exception(error)
            raise
        del self._pending[key]
        if not shared.done():
            shared.set_result(value)
        return value


class Fixed(Broken):
    async def cached(self, key):
        if key not in self._pending:
            self._pending[key] = asyncio.create_task(self._fetch(key))
        return await asyncio.shield(self._pending[key])


async def request_lookup(cache, text):
    return await cache.cached(text)
