"""How often the gate decides, and how often rightly.

python benchmarks/gate_flakiness.py [CASE]... [--share 1.0]

Each run is the real command, and in every other one a second process keeps a core busy. The case `peer` puts
identical code to pytest-benchmark instead, which compares the same workloads with a saved run.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SUBJECT = '''
import time

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe

EXTRA, OWN_EXTRA = {extra}, {own_extra}


class Served:
    """Each call burns EXTRA times the CPU that it took, so waiting is not multiplied."""

    def __init__(self):
        self._tok = make_thread_safe(builtin_tokenizer())
        self.chat_template = self._tok.chat_template

    def _call(self, method, *args, extra=EXTRA, **options):
        started = time.thread_time()
        result = method(*args, **options)
        now = time.thread_time()
        end = now + extra * (now - started)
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

    def count_tokens(self, text):
        return len(self._call(self._tok.encode, text, extra=EXTRA + OWN_EXTRA))
'''
GATE = ("tokstress", "gate", "--candidate", "candidate:Served", "--scenario", "race.truncation")
BENCHMARKS = (
    "pytest",
    "-q",
    "-p",
    "no:cacheprovider",
    "--tokstress-bench",
    "--tokstress",
    "candidate:Served",
)
LIVE, STORED = "baseline:Served", "stored.json"


class Case(NamedTuple):
    runs: int
    baseline: str
    least: dict[str, int]
    """The target: how many runs must end in each way."""
    extra: float = 0.0
    own_extra: float = 0.0


CASES = {
    "same": Case(40, LIVE, {"pass": 36, "no alarm": 39}),
    "25": Case(20, LIVE, {"fail": 20}, extra=0.25),
    "15": Case(20, LIVE, {"fail": 16}, extra=0.15),
    "own": Case(20, LIVE, {"fail": 20}, own_extra=0.25),
    "stored-30": Case(20, STORED, {"fail": 18}, extra=0.30),
    "stored-same": Case(40, STORED, {"no alarm": 39}),
    "peer": Case(6, "", {}),
}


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


def gate(folder: Path, baseline: str, seed: int, budget: float) -> str:
    options = ("--baseline", baseline, "--seed", str(seed), "--budget", str(budget), "--json", "gate.json")
    status = call(folder, *GATE, *options, "--strict", statuses=(0, 1, 3)).returncode
    report = json.loads((folder / "gate.json").read_text())
    if status == 3:
        print(*(f"    {e['reason']}" for e in report["results"] if e["verdict"] != "pass"), sep="\n")
    return {0: "pass", 1: "fail"}.get(status, "inconclusive")


def peer(folder: Path) -> str:
    compare = ("--benchmark-compare", "--benchmark-compare-fail=median:10%")
    return "fail" if call(folder, *BENCHMARKS, *compare, statuses=(0, 1)).returncode else "pass"


def measure(folder: Path, name: str, share: float, budget: float) -> str:
    case, verdicts, seconds = CASES[name], Counter[str](), []
    (folder / "candidate.py").write_text(SUBJECT.format(extra=0.0, own_extra=0.0))
    if case.baseline == STORED and not (folder / STORED).exists():
        call(folder, *GATE, "--json", STORED)
    if not case.baseline:
        call(folder, *BENCHMARKS, "--benchmark-save=baseline")
    (folder / "candidate.py").write_text(SUBJECT.format(extra=case.extra, own_extra=case.own_extra))
    for seed in range(round(case.runs * share)):
        with core(busy=seed % 2 == 1):
            started = time.monotonic()
            verdict = gate(folder, case.baseline, seed, budget) if case.baseline else peer(folder)
            seconds.append(time.monotonic() - started)
        verdicts.update([verdict, *["no alarm"] * (verdict != "fail")])
        print(f"{name} {seed + 1}: {verdict} in {seconds[-1]:.1f} s{', busy' * (seed % 2)}", flush=True)
    is_met = all(verdicts[key] >= least * share for key, least in case.least.items())
    counts = "".join(f"{verdicts[each]:14}" for each in ("pass", "fail", "inconclusive"))
    return f"{name:<12}{counts}{statistics.median(seconds):10.1f}  {'met' if is_met else 'MISSED'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--share", type=float, default=1.0, help="of each case's runs")
    parser.add_argument("--budget", type=float, default=16, help="seconds for each run of the gate")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "baseline.py").write_text(SUBJECT.format(extra=0.0, own_extra=0.0))
        rows = [measure(Path(name), each, options.share, options.budget) for each in options.cases]
    print(f"\n{'':<12}{'pass':>14}{'fail':>14}{'inconclusive':>14}  median s", *rows, sep="\n")


if __name__ == "__main__":
    main()
