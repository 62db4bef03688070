"""How often the gate fails identical code, and how often it catches a 25% slowdown.

python benchmarks/gate_flakiness.py [--same 40] [--slower 20]

Each run is the real command against a live baseline. Straight after it, under the same load, pytest-benchmark
times the same candidate on the same workloads and compares with a saved run of the baseline.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SUBJECT = '''
import time

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

EXTRA = {extra}


class Served:
    """Each call burns EXTRA times the CPU that it took, so waiting is not multiplied."""

    def __init__(self):
        self._tok = make_thread_safe(builtin_tokenizer())
        self.chat_template = self._tok.chat_template

    def _call(self, method, *args, **options):
        started = time.thread_time()
        result = method(*args, **options)
        now = time.thread_time()
        end = now + EXTRA * (now - started)
        while time.thread_time() < end:
            pass
        return result

    def __call__(self, text, **options):
        return self._call(self._tok, text, **options)

    def encode(self, text, **options):
        return self._call(self._tok.encode, text, **options)

    def decode(self, ids, **options):
        return self._call(self._tok.decode, ids, **options)

    def apply_chat_template(self, conversation, **options):
        return self._call(self._tok.apply_chat_template, conversation, **options)
'''
GATE = ("tokstress", "gate", "--candidate", "candidate:Served", "--baseline", "baseline:Served")
BENCHMARKS = (
    "pytest",
    "-q",
    "-p",
    "no:cacheprovider",
    "--tokstress-bench",
    "--tokstress",
    "candidate:Served",
)
THRESHOLDS = (5, 10)


@dataclass(frozen=True)
class Run:
    slower: bool
    busy: bool
    gate: str
    seconds: float
    cost: float
    """Of one thread's short prompts, as the gate measured it."""
    worst: float
    """The largest ratio of medians that pytest-benchmark saw."""


def call(folder: Path, *arguments: str, statuses: tuple[int, ...] = (0,)) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}  # the candidate's file is rewritten
    line = [sys.executable, "-m", *arguments]
    done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode not in statuses:
        sys.exit(f"{' '.join(arguments)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


@contextmanager
def core(busy: bool) -> Iterator[None]:
    hog = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if busy else None
    try:
        yield
    finally:
        if hog:
            hog.kill()
            hog.wait()


def medians(path: Path) -> dict[str, float]:
    return {each["name"]: each["stats"]["median"] for each in json.loads(path.read_text())["benchmarks"]}


def run(folder: Path, seed: int, budget: float, *, slower: bool, busy: bool) -> Run:
    (folder / "candidate.py").write_text(SUBJECT.format(extra=0.25 * slower))
    options = (
        "--scenario",
        "race.truncation",
        "--seed",
        str(seed),
        "--budget",
        str(budget),
        "--json",
        "gate.json",
    )
    with core(busy):
        started = time.monotonic()
        status = call(folder, *GATE, *options, statuses=(0, 1)).returncode
        seconds = time.monotonic() - started
        compare = ("--benchmark-compare", f"--benchmark-compare-fail=median:{max(THRESHOLDS)}%")
        theirs = call(folder, *BENCHMARKS, *compare, "--benchmark-json=now.json", statuses=(0, 1)).returncode
    report = json.loads((folder / "gate.json").read_text())
    [speed] = [each["verdict"] for each in report["results"] if each["scenario"] == "gate.speed"]
    short = next((each for each in report["measurements"] if each["name"] == "throughput"), None)
    before, now = medians(folder / "saved.json"), medians(folder / "now.json")
    worst = max(now[name] / before[name] for name in before)
    # The other threshold is worked out from the same figures, so this one must agree with its own verdict.
    assert bool(theirs) == (worst > 1 + max(THRESHOLDS) / 100)
    verdict = "fail" if status else {"skipped": "inconclusive"}.get(speed, speed)
    return Run(slower, busy, verdict, seconds, 1 / short["ratio"]["median"] if short else float("nan"), worst)


def summarise(runs: list[Run]) -> None:
    limits = "".join(f"  pytest-benchmark fails at {percent}%" for percent in THRESHOLDS)
    print(f"\n{'':<24}runs  gate fails  inconclusive  median s{limits}")
    for slower, busy in ((False, False), (False, True), (True, False), (True, True)):
        if group := [each for each in runs if (each.slower, each.busy) == (slower, busy)]:
            name = f"{'25% slower' if slower else 'identical'}, {'a core busy' if busy else 'quiet'}"
            verdicts = [each.gate for each in group]
            ours = f"{len(group):4}{verdicts.count('fail'):12}{verdicts.count('inconclusive'):14}"
            theirs = "".join(f"{sum(each.worst > 1 + p / 100 for each in group):30}" for p in THRESHOLDS)
            print(f"{name:<24}{ours}{statistics.median(each.seconds for each in group):10.1f}{theirs}")
    same, slow = ([each.gate == "fail" for each in runs if each.slower == slower] for slower in (False, True))
    met = {True: "met", False: "MISSED"}
    if not same or not slow:
        return
    print(f"\nfalse alarms: {sum(same)} of {len(same)}; at most 1 in 40: {met[sum(same) * 40 <= len(same)]}")
    print(f"caught: {sum(slow)} of {len(slow)}; at least 18 in 20: {met[sum(slow) * 20 >= 18 * len(slow)]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--same", type=int, default=40, help="runs of identical code")
    parser.add_argument("--slower", type=int, default=20, help="runs with the slowdown")
    parser.add_argument("--budget", type=float, default=16, help="seconds for each run of the gate")
    options = parser.parse_args()
    # Mixed evenly, so that a run which is cut short has seen some of each kind.
    kinds = ((options.same, False), (options.slower, True))
    plan = sorted((n / total, slower, n % 2 == 1) for total, slower in kinds for n in range(total))
    runs: list[Run] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for module in ("baseline", "candidate"):
            (folder / f"{module}.py").write_text(SUBJECT.format(extra=0.0))
        call(folder, *BENCHMARKS)  # warms the disk cache
        call(folder, *BENCHMARKS, "--benchmark-save=baseline", "--benchmark-json=saved.json")
        try:
            for seed, (_, slower, busy) in enumerate(plan):
                runs.append(done := run(folder, seed, options.budget, slower=slower, busy=busy))
                print(
                    f"{seed + 1:3}/{len(plan)} {'slower' if slower else 'same':<7}"
                    f"{'busy' if busy else 'quiet':<6}"
                    f"gate: {done.gate:<13}{done.cost:.2f}x {done.seconds:5.1f} s   "
                    f"pytest-benchmark's worst: {done.worst:.2f}x",
                    flush=True,
                )
        finally:
            summarise(runs)


if __name__ == "__main__":
    main()
