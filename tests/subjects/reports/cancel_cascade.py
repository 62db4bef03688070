"""A queued client hangs up, and the decode of another is stopped.

Rebuilt from the description in ikawrakow/ik_llama.cpp, issue 1929.
"""

import asyncio
import time


class Broken:
    def __init__(self):
        self._slot, self._stop, self._active = asyncio.Lock(), False, None

    def _decode(self, prompt):
        tokens = []
        for word in prompt.split()[:4]:
            if self._stop:
                break
            time.sleep(0.0005)
            tokens.append(word)
        return tokens

    def _hung_up(self, request):
        self._stop = True

    async def complete(self, prompt):
        request = object()
        try:
            async with self._slot:
                self._stop, self._active = False, request
                return await asyncio.to_thread(self._decode, prompt)
        except asyncio.CancelledError:
            self._hung_up(request)
            raise


class Fixed(Broken):
    def _hung_up(self, request):
        if self._active is request:
            self._stop = True


async def request_complete(server, text):
    return await server.complete(text)
