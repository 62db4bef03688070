"""Asks /count and /preview once each, then from many clients at once, and counts the answers that changed."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

PORT = os.environ.get("UVICORN_PORT", "8000")  # uvicorn reads the same variable
QUERY = urlencode({"text": "The harbour keeper said that the boats come back before the rain. " * 40})
PATHS = ["count", "preview"] * 500
WITHOUT_A_PROXY = build_opener(ProxyHandler({}))


def ask(path):
    with WITHOUT_A_PROXY.open(f"http://127.0.0.1:{PORT}/{path}?{QUERY}", timeout=60) as answer:
        return answer.read().decode()


try:
    alone = {path: ask(path) for path in ("count", "preview")}
    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(ask, PATHS))
except OSError as error:
    sys.exit(f"No answer from the server on port {PORT}: {error}")

wrong = [(path, answer) for path, answer in zip(PATHS, answers, strict=True) if answer != alone[path]]
print(f"{len(wrong)} of {len(answers)} answers were wrong")
if wrong:
    path, answer = min(wrong)
    print(f"/{path} answered {answer:.60}; alone it answers {alone[path]:.60}")
    sys.exit(1)
