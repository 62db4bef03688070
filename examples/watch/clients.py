"""Sends the app about 20 requests a second: `python clients.py [PORT] [SECONDS]`."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

port, seconds = (*map(int, sys.argv[1:]), *(8000, 10)[len(sys.argv) - 1 :])
query = urlencode({"text": "The harbour keeper said that the boats come back before the rain."})


def ask(path: str) -> bytes:
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}?{query}", timeout=60) as answer:
        return answer.read()


with ThreadPoolExecutor(16) as clients:
    asked = []
    for _ in range(20 * seconds):
        asked.append(clients.submit(ask, random.choice(["count", "preview"])))
        time.sleep(random.expovariate(20))
print(f"{len([each.result() for each in asked])} requests were answered")
