"""Holds `tokstress watch` to its targets: what it catches, what it leaves alone, and what it costs.

python benchmarks/watch_targets.py [caught] [sound] [cost]
"""

import argparse
import json
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from tokstress._watch.session import Session

ROOT = Path(__file__).parents[1]
SUBJECTS, APP = ROOT / "tests/subjects", ROOT / "examples/tutorial"
SOUND = [
    *("guarded_by Lock", "guarded_by Semaphore", "hidden_lock", "single_worker", "hands_over_by_queue"),
    *("one_for_each_thread", "equal_options", "pooled queue", "pooled thread-local", "pooled lock"),
]
TIMED = """
import sys, time
from transformers import AutoTokenizer
tok = AutoTokenizer.from_pretrained("openai-community/gpt2")
for line in sys.stdin:
    tokens = int(line)
    text, started = " rain" * tokens, time.perf_counter()
    for _ in range(16_000 // (tokens + 16)):
        tok(text)
    print(time.perf_counter() - started, flush=True)
"""


def watched(*arguments, meanwhile=None, **options):
    """The report of a watch on Python with these arguments."""
    with tempfile.TemporaryDirectory() as folder, open(log := f"{folder}/log", "w") as output:
        line = [
            sys.executable,
            "-m",
            "tokstress",
            "watch",
            "--json",
            f"{folder}/r.json",
            "--",
            sys.executable,
        ]
        with subprocess.Popen(
            [*line, *map(str, arguments)], stdout=output, stderr=output, **options
        ) as process:
            if meanwhile:
                try:
                    meanwhile(lambda: process.poll() is None and Path(log).read_text())
                finally:
                    process.send_signal(signal.SIGTERM)
        return json.loads(Path(folder, "r.json").read_text())


def send_light_traffic(port):
    """Ten seconds at 20 requests a second, which is so light that two calls seldom meet by chance."""
    query = urlencode({"text": "The harbour keeper said that the boats come back before the rain."})

    def ask(path):
        url = f"http://127.0.0.1:{port}/{path}?{query}"
        with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
            return answer.read()

    with ThreadPoolExecutor(16) as clients:
        asked = []
        for _ in range(200):
            asked.append(clients.submit(ask, random.choice(["count", "preview"])))
            time.sleep(random.expovariate(20))
    for each in asked:
        each.result()


def served(*, protected=False):
    """The tutorial's app under uvicorn with two workers, and ten seconds of light traffic."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def traffic(output):
        while output().count("Application startup complete") < 2:
            time.sleep(0.2)
        send_light_traffic(port)

    # On a busy machine, uvicorn would take a worker that is still importing for a hung one.
    line = ["-m", "uvicorn", "app:api", "--workers", 2, "--port", port, "--timeout-worker-healthcheck", 120]
    if protected:
        line = ["-m", "tokstress", "protect", "--", sys.executable, *line]
    return watched(*line, meanwhile=traffic, cwd=APP)


def names_both_lines(report, file):
    """Those of the two calls, beside the one that made the tokenizer."""
    found = [each for result in report["results"] for each in result["findings"]]
    return any(len([line for line in each["where"] if f"{file}:" in line]) >= 3 for each in found)


def paused(report):
    return report["measurements"][0]["value"]


def caught(runs, jobs):
    program = "library_programs.py"
    for name, file, run in (
        ("FastAPI under uvicorn", "service.py", served),
        ("threads around a pipeline", program, lambda: watched(SUBJECTS / program, "classifier")),
        ("a splitter beside an embedder", program, lambda: watched(SUBJECTS / program, "retrieval")),
    ):
        with ThreadPoolExecutor(jobs) as pool:
            reports = [each.result() for each in [pool.submit(run) for _ in range(runs)]]
        print(
            f"{name}: both lines in {sum(names_both_lines(e, file) for e in reports)} of {runs}", flush=True
        )


def sound(runs, jobs):
    with ThreadPoolExecutor(jobs) as pool:
        reports = list(pool.map(lambda each: watched(SUBJECTS / "programs.py", *each.split()), SOUND * runs))
    verdicts = Counter((name, each["verdict"]) for name, each in zip(SOUND * runs, reports, strict=True))
    others = {key: n for key, n in verdicts.items() if key[1] != "pass"}
    print(f"sound programs: {len(reports) - sum(others.values())} of {len(reports)} passed; others: {others}")
    print(f"all pauses of a process, at most: {max(map(paused, reports))} s", flush=True)


def cost(runs, _):
    """Fresh processes of each kind take turns."""
    with closing(Session(passive=False, keep_text=False)) as session:
        sides = (os.environ, {**os.environ, **session.environment})
        ratios = {16: [], 1000: []}
        for _ in range(runs // 4 or 1):
            line = [sys.executable, "-c", TIMED]
            pair = [subprocess.Popen(line, stdin=-1, stdout=-1, stderr=-3, env=e, bufsize=0) for e in sides]
            for tokens in [*ratios] * 20:
                plain, ours = (
                    each.stdin.write(b"%d\n" % tokens) and float(each.stdout.readline()) for each in pair
                )
                ratios[tokens].append(ours / plain)
            for each in pair:
                each.communicate()
        for tokens, target in ((1000, 1.05), (16, 1.25)):
            print(f"{tokens} tokens: {statistics.median(ratios[tokens]):.2f}x the time (at most {target}x)")

        def start(environment):
            started = time.perf_counter()
            subprocess.run([sys.executable, "-c", ""], env=environment, check=True)
            return time.perf_counter() - started

        later = statistics.median(start(sides[1]) - start(sides[0]) for _ in range(2 * runs))
        print(f"with no tokenizer, a Python starts {later * 1e3:.1f} ms later (under 50 ms)")


if __name__ == "__main__":
    parts = {"caught": caught, "sound": sound, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=20, help="of each program")
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")
    chosen = parser.parse_args()
    for part in chosen.parts:
        parts[part](chosen.runs, chosen.jobs)
