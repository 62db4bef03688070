"""In this service one task encodes for all callers, and it dies when it answers a cancelled caller."""

import asyncio
from typing import Any

from tokstress.scenarios import builtin_tokenizer


class AnswersACancelledCaller:
    def __init__(self) -> None:
        self._tokenizer = builtin_tokenizer()

    async def start(self) -> None:
        self._waiting: asyncio.Queue[tuple[str, asyncio.Future[Any]]] = asyncio.Queue()
        self._worker = asyncio.create_task(self._work())

    async def stop(self) -> None:
        self._worker.cancel()

    async def ids(self, text: str) -> Any:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((text, answer))
        return await answer

    async def _work(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            await asyncio.sleep(0.002)
            batch += [self._waiting.get_nowait() for _ in range(self._waiting.qsize())]
            encoded = await asyncio.to_thread(self._tokenizer, [text for text, _ in batch])
            for (_, answer), ids in zip(batch, encoded["input_ids"], strict=True):
                self._deliver(answer, ids)

    def _deliver(self, answer: "asyncio.Future[Any]", ids: Any) -> None:
        answer.set_result(ids)


class SkipsACancelledCaller(AnswersACancelledCaller):
    def _deliver(self, answer: "asyncio.Future[Any]", ids: Any) -> None:
        if not answer.done():
            answer.set_result(ids)


async def setup(batcher: AnswersACancelledCaller) -> None:
    await batcher.start()


async def teardown(batcher: AnswersACancelledCaller) -> None:
    await batcher.stop()


async def request_ids(batcher: AnswersACancelledCaller, text: str) -> Any:
    return await batcher.ids(text)
