"""Every stream feeds one buffer of half-received tool calls.

Rebuilt from the description in oracle/langchain-oracle, issue 255.
"""

import asyncio


class Buffer:
    def __init__(self):
        self.pending, self.calls = "", []

    def feed(self, piece):
        self.pending += piece
        before, opened, rest = self.pending.partition("<tool_call>")
        if not opened:
            self.pending = ""
            return before
        call, closed, after = rest.partition("</tool_call>")
        self.pending = after if closed else opened + rest
        if closed:
            self.calls.append(call)
        return before


class Broken:
    def __init__(self):
        self._buffer = Buffer()

    def _buffer_for_a_stream(self):
        self._buffer.pending, self._buffer.calls = "", []
        return self._buffer

    async def _model(self, prompt):
        for piece in ("Looking. ", "<tool_call>", f"search({prompt[:20]!r})", "</tool_call>", "Done."):
            await asyncio.sleep(0)
            yield piece

    async def astream(self, prompt):
        buffer = self._buffer_for_a_stream()
        async for piece in self._model(prompt):
            text, calls, buffer.calls = buffer.feed(piece), buffer.calls, []
            yield {"text": text, "tool_calls": calls}


class Fixed(Broken):
    def _buffer_for_a_stream(self):
        return Buffer()


async def request_chat(model, text):
    async for chunk in model.astream(text):
        yield chunk
