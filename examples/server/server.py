"""A tokenizing server on loopback. A request is a line of JSON, and so is its answer.

{"text": "Hello there", "max_length": 2}  ->  {"ids": [...]}
"""

import argparse
import asyncio
import json
from contextlib import closing, suppress
from functools import partial

import prompts

FACTORIES = {"shared": prompts.shared, "pooled": prompts.pooled}


async def answer(service, line):
    try:
        return {"ids": await service.encode(**json.loads(line))}
    except Exception as error:  # one bad request must not end the connection
        return {"error": f"{type(error).__name__}: {error}"}


async def converse(service, reader, writer):
    with closing(writer), suppress(ConnectionError):
        while line := await reader.readline():
            writer.write(json.dumps(await answer(service, line)).encode() + b"\n")
            await writer.drain()


async def serve(service, port):
    async with await asyncio.start_server(partial(converse, service), "127.0.0.1", port) as server:
        print("listening on port", server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", choices=FACTORIES)
    parser.add_argument("--port", type=int, default=0, help="default: any free one")
    options = parser.parse_args()
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(FACTORIES[options.tokenizer](), options.port))
