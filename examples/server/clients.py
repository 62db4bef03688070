"""Starts the server, asks it two things alone, and then asks them from many clients at once.

Exits 1 if an answer changed. Usage: python clients.py shared|pooled
"""

import asyncio
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

TEXT = "The harbour keeper said that the boats come in before the storm. " * 8
REQUESTS = [{"text": TEXT}, {"text": TEXT, "max_length": 8}]
CLIENTS, TURNS = 16, 250


async def ask(port, request, times):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    answers = []
    with closing(writer):
        for _ in range(times):
            writer.write(json.dumps(request).encode() + b"\n")
            answers.append(json.loads(await reader.readline()))
    return answers


async def count_wrong(port):
    alone = [(await ask(port, request, 1))[0] for request in REQUESTS]
    if not all("ids" in answer for answer in alone):
        sys.exit(f"the server fails even alone: {alone}")
    together = await asyncio.gather(*(ask(port, REQUESTS[n % 2], TURNS) for n in range(CLIENTS)))
    return sum(answer != alone[n % 2] for n, answers in enumerate(together) for answer in answers)


if __name__ == "__main__":
    command = [sys.executable, Path(__file__).with_name("server.py"), *sys.argv[1:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            greeting = server.stdout.readline() or sys.exit(server.wait())
            wrong = asyncio.run(count_wrong(int(greeting.split()[-1])))
        finally:
            server.terminate()
    print(f"{wrong:,} of {CLIENTS * TURNS:,} answers were wrong")
    sys.exit(1 if wrong else 0)
