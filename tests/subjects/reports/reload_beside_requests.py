"""An adapter is removed before its replacement has been added.

Rebuilt from the description in NovaSky-AI/SkyRL, pull request 2129.
"""

import asyncio


class Broken:
    def __init__(self):
        self._in_the_engine, self._by_name, self._next_id = {1: "step-1"}, {"policy": 1}, 2

    async def _add(self, path):
        adapter_id, self._next_id = self._next_id, self._next_id + 1
        await asyncio.sleep(0.001)
        self._in_the_engine[adapter_id] = path
        return adapter_id

    async def _remove(self, adapter_id):
        await asyncio.sleep(0.001)
        self._in_the_engine.pop(adapter_id, None)

    async def replace_adapter(self, name, path):
        await self._remove(self._by_name[name])
        self._by_name.pop(name, None)
        self._by_name[name] = await self._add(path)

    async def sample(self, name, prompt):
        if name not in self._by_name:
            raise LookupError(f"404: no model named {name}")
        weights = self._in_the_engine[self._by_name[name]]
        await asyncio.sleep(0)
        return f"{weights}: {prompt[:12]}"


class Fixed(Broken):
    async def replace_adapter(self, name, path):
        new = await self._add(path)
        old, self._by_name[name] = self._by_name[name], new
        await self._remove(old)


async def request_sample(server, text):
    return await server.sample("policy", text)


async def change_weights(server):
    await server.replace_adapter("policy", "step-2")
