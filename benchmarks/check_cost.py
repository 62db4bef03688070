"""What a check costs, against a bare process that imports transformers and loads the same tokenizer.

python benchmarks/check_cost.py [TARGET]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

LOAD = "import sys; from transformers import AutoTokenizer; AutoTokenizer.from_pretrained(sys.argv[1])"
SCENARIOS = ("--scenario", "race.*", "--scenario", "stress.*")
BOUNDARIES = ("--scenario", "pickle.*", "--scenario", "fork.*")
REQUESTS = str(Path(__file__).with_name("tokenizer_requests.py"))
# What is timed, under which strategy, and the exit status that it must have.
RUNS = {
    "race.* and stress.*, none": (SCENARIOS, "none", 1),
    **{f"race.* and stress.*, {name}": (SCENARIOS, name, 0) for name in ("lock", "thread-local", "queue")},
    **{f"pickle.* and fork.*, {name}": (BOUNDARIES, name, 0) for name in ("none", "queue")},
    "everything, queue": ((), "queue", 0),
    "a file of requests, queue": (("--requests", REQUESTS), "queue", 0),
}


def start(folder: str, *arguments: str) -> subprocess.Popen[str]:
    line = [sys.executable, *arguments]
    return subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def timed(folder: str, status: int, *arguments: str) -> tuple[float, float]:
    """Seconds until the first finding has been printed in full, and until the end."""
    started, first = time.perf_counter(), 0.0
    with start(folder, *arguments) as process:
        for line in process.stdout or ():
            if not first and "Replay:" in line:
                first = time.perf_counter() - started
    if process.returncode != status:
        sys.exit(f"{' '.join(arguments)} exited with {process.returncode}, not {status}")
    return first, time.perf_counter() - started


def peak_memory(folder: str, *arguments: str) -> tuple[float, float, float]:
    """Peak resident MiB of the harness and of all processes, whose shared pages count again; and seconds."""
    started, own, total = time.perf_counter(), 0, 0
    with start(folder, *arguments) as process:
        harness = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [each.memory_info().rss for each in (harness, *harness.children(recursive=True))]
                own, total = max(own, sizes[0]), max(total, sum(sizes))
            time.sleep(0.05)
    return own / 2**20, total / 2**20, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="openai-community/gpt2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--budgets", type=float, nargs="*", default=[20, 200])
    parser.add_argument("--only", default="", help="time only the runs whose name has this")
    options = parser.parse_args()
    check = ("-m", "tokstress", "check", options.target)
    ratios: dict[str, list[float]] = {}
    bare = []
    with tempfile.TemporaryDirectory() as folder:
        timed(folder, 0, "-c", LOAD, options.target)  # downloads it, and warms the disk cache
        for _ in range(options.rounds):
            for name, (scenarios, strategy, status) in RUNS.items():
                if options.only not in name:
                    continue
                bare.append(timed(folder, 0, "-c", LOAD, options.target)[1])
                first, end = timed(folder, status, *check, *scenarios, "--strategy", strategy)
                if status:
                    ratios.setdefault("first finding", []).append(first / bare[-1])
                ratios.setdefault(name, []).append(end / bare[-1])
        print(f"{options.target}: the bare process takes {statistics.median(bare):.2f} s")
        for name, values in ratios.items():
            print(f"{name:<36}{statistics.median(values):4.1f}x  ({min(values):.1f} to {max(values):.1f})")
        for budget in options.budgets:
            own, total, seconds = peak_memory(
                folder, *check, *SCENARIOS, "--strategy", "queue", "--budget", str(budget)
            )
            print(
                f"--budget {budget:g}: {seconds:.0f} s, harness {own:.0f} MiB, all processes {total:.0f} MiB"
            )


if __name__ == "__main__":
    main()
