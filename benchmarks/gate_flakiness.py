"""How often the gate decides, and how often rightly. Each run is the real command, with --strict.

python benchmarks/gate_flakiness.py                       # the three cases on gpt2
python benchmarks/gate_flakiness.py service-lock --runs 5
python benchmarks/gate_flakiness.py same 25 15 own stored-30 stored-same peer

Run it on a quiet machine with two cores or more. The cases on gpt2 have the machine to themselves. The others
use a built-in tokenizer, and in every second run of theirs another process keeps a core busy. The case `peer`
puts identical code to pytest-benchmark instead, which compares the same workloads with a saved run.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

GPT2 = """
from transformers import AutoTokenizer

from tokstress.wrappers import make_thread_safe


def tokenizer(strategy="queue"):
    return make_thread_safe(AutoTokenizer.from_pretrained("openai-community/gpt2"), strategy=strategy)


class Service:
    strategy = "queue"

    def __init__(self):
        self._tok = tokenizer(self.strategy)

    def count(self, text):
        return len(self._tok.encode(text))


class LockedService(Service):
    strategy = "lock"


class Wrapper:
    def __init__(self):
        self._tok = tokenizer()

    def __call__(self, text, **options):
        return self._tok(text, **options)

    def encode(self, text, **options):
        return self._tok.encode(text, **options)

    def decode(self, ids, **options):
        return self._tok.decode(ids, **options)

    def count_tokens(self, text):
        return len(self._tok.encode(text))
"""
BUILT_IN = '''
import time

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class Served:
    """Each call burns `extra` times the CPU that it took, so waiting is not multiplied."""

    extra = own_extra = 0.0

    def __init__(self):
        self._tok = make_thread_safe(builtin_tokenizer())
        self.chat_template = self._tok.chat_template

    def _call(self, method, *args, more=0.0, **options):
        started = time.thread_time()
        result = method(*args, **options)
        now = time.thread_time()
        end = now + (self.extra + more) * (now - started)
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
        return len(self._call(self._tok.encode, text, more=self.own_extra))


class Slower15(Served):
    extra = 0.15


class Slower25(Served):
    extra = 0.25


class Slower30(Served):
    extra = 0.30


class SlowerOwnMethod(Served):
    own_extra = 0.25
'''
SERVED, STORED = "built_in:Served", "stored.json"
SHORT_RUN = ("--scenario", "race.truncation", "--budget", "16")
PYTEST = ("pytest", "-q", "-p", "no:cacheprovider", "--tokstress-bench", "--tokstress", SERVED)


@dataclass(frozen=True)
class Case:
    candidate: str
    baseline: str
    runs: int
    least: dict[str, int]
    """The target: how many of the runs must end in each way."""
    options: tuple[str, ...] = SHORT_RUN

    @property
    def is_on_gpt2(self) -> bool:
        return self.candidate.startswith("on_gpt2:")


CASES = {
    # These two run every scenario, with no budget.
    "service-same": Case("on_gpt2:Service", "on_gpt2:Service", 20, {"pass": 18}, options=()),
    "service-lock": Case("on_gpt2:LockedService", "on_gpt2:Service", 20, {"fail": 20}, options=()),
    "wrapper-same": Case("on_gpt2:Wrapper", "on_gpt2:Wrapper", 6, {"pass": 5}),
    "same": Case(SERVED, SERVED, 40, {"pass": 36, "no alarm": 39}),
    "25": Case("built_in:Slower25", SERVED, 20, {"fail": 20}),
    "15": Case("built_in:Slower15", SERVED, 20, {"fail": 16}),
    "own": Case("built_in:SlowerOwnMethod", SERVED, 20, {"fail": 20}),
    "stored-30": Case("built_in:Slower30", STORED, 20, {"fail": 18}),
    "stored-same": Case(SERVED, STORED, 40, {"no alarm": 39}),
    "peer": Case(SERVED, "", 6, {}),
}


def call(folder: Path, *arguments: str, statuses: tuple[int, ...] = (0,)) -> int:
    """Run a module in the folder, and return its exit status."""
    line = [sys.executable, "-m", *arguments]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in statuses:
        sys.exit(f"{' '.join(arguments)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.returncode


@contextmanager
def core(busy: bool) -> Iterator[None]:
    hog = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if busy else None
    try:
        yield
    finally:
        if hog:
            hog.kill()
            hog.wait()


def gate(folder: Path, case: Case, seed: int, report: Path) -> str:
    """The verdict of one run. It counts as a failure only if it is the speed that failed."""
    sides = ("--candidate", case.candidate, "--baseline", case.baseline)
    options = (*case.options, "--strict", "--seed", str(seed), "--json", str(report))
    status = call(folder, "tokstress", "gate", *sides, *options, statuses=(0, 1, 3))
    results = {each["scenario"]: each for each in json.loads(report.read_text())["results"]}
    for name, result in results.items():
        if result["verdict"] not in ("pass", "skipped"):
            print(f"    {name}: {result['reason'].splitlines()[0]}")
    if status == 1:
        return "fail" if results["gate.speed"]["verdict"] == "fail" else "other failure"
    return "pass" if status == 0 else "inconclusive"


def peer(folder: Path) -> str:
    compare = ("--benchmark-compare", "--benchmark-compare-fail=median:10%")
    return "fail" if call(folder, *PYTEST, *compare, statuses=(0, 1)) else "pass"


VERDICTS = ("pass", "fail", "other failure", "inconclusive")


def measure(folder: Path, name: str, runs: int | None, reports: Path) -> str:
    """Run one case, and return its row of the table."""
    case, verdicts, seconds = CASES[name], Counter[str](), []
    runs = runs or case.runs
    if case.baseline == STORED and not (folder / STORED).exists():
        call(folder, "tokstress", "gate", "--candidate", SERVED, *SHORT_RUN[:2], "--json", STORED)
    if not case.baseline:
        call(folder, *PYTEST, "--benchmark-save=baseline")
    for seed in range(runs):
        is_busy = seed % 2 == 1 and not case.is_on_gpt2
        with core(is_busy):
            started = time.monotonic()
            verdict = (
                gate(folder, case, seed, reports / f"{name}-{seed}.json") if case.baseline else peer(folder)
            )
            seconds.append(time.monotonic() - started)
        verdicts[verdict] += 1
        if "fail" not in verdict:
            verdicts["no alarm"] += 1
        print(f"{name} {seed + 1}: {verdict} in {seconds[-1]:.1f} s{', busy' if is_busy else ''}", flush=True)
    is_met = all(verdicts[key] >= math.ceil(least * runs / case.runs) for key, least in case.least.items())
    target = ", ".join(f"{key} {least} of {case.runs}" for key, least in case.least.items())
    counts = "".join(f"{verdicts[each]:14}" for each in VERDICTS)
    return f"{name:<14}{counts}{statistics.median(seconds):10.1f}  {target}: {'met' if is_met else 'MISSED'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    on_gpt2 = [name for name, case in CASES.items() if case.is_on_gpt2]
    parser.add_argument("cases", nargs="*", default=on_gpt2, help=", ".join(CASES))
    parser.add_argument("--runs", type=int, help="for each case (default: as many as its target names)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep each run's report there")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "on_gpt2.py").write_text(GPT2)
        (folder / "built_in.py").write_text(BUILT_IN)
        if set(options.cases) & set(on_gpt2):
            # Download gpt2 once. Otherwise each build would wait for the hub to say that it is up to date.
            subprocess.run(
                [sys.executable, "-c", "import on_gpt2; on_gpt2.tokenizer()"], cwd=folder, check=True
            )
            os.environ["HF_HUB_OFFLINE"] = "1"
        reports = (options.keep or folder).resolve()
        reports.mkdir(parents=True, exist_ok=True)
        rows = [measure(folder, each, options.runs, reports) for each in options.cases]
    print(f"\n{'':<14}{''.join(f'{each:>14}' for each in VERDICTS)}  median s", *rows, sep="\n")


if __name__ == "__main__":
    main()
