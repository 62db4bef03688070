"""This benchmark shows what a check costs when its corpus and its budget are both ten times as large.

python benchmarks/corpus_scale.py [--suffix jsonl|csv|txt]
"""

import argparse
import csv
import json
import random
import tempfile
from pathlib import Path

from check_cost import peak_memory

WORDS = ("harbour", "keeper", "boats", "rain", "market", "stone", "bridge", "bread", "night", "river")
CHECK = ("-m", "tokstress", "check", "--strategy", "queue", "--scenario", "stress.threads")


def write(path: Path, texts: int) -> None:
    rng = random.Random(0)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        if path.suffix == ".csv":
            table.writerow(["id", "text"])
        for number in range(texts):
            text = f"{number} {' '.join(rng.choices(WORDS, k=rng.randint(5, 150)))}"
            if path.suffix == ".jsonl":
                file.write(json.dumps({"messages": [{"role": "user", "content": text}]}) + "\n")
            elif path.suffix == ".csv":
                table.writerow([number, text])
            else:
                file.write(text + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, default=50_000)
    parser.add_argument("--budget", type=float, default=20)
    parser.add_argument("--suffix", choices=("jsonl", "csv", "txt"), default="jsonl")
    options = parser.parse_args()
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        corpus, stored = Path(folder, f"corpus.{options.suffix}"), Path(folder, "report.json")
        for scale in (1, 10):
            write(corpus, options.texts * scale)
            sizes = ("--corpus", str(corpus), "--budget", str(options.budget * scale))
            own, total, seconds = peak_memory(folder, *CHECK, *sizes, "--json", str(stored))
            report = json.loads(stored.read_text())
            if report["verdict"] != "pass":
                raise SystemExit(f"the check ended as {report['verdict']}: {report['results'][0]['reason']}")
            calls = report["results"][0]["calls"]
            runs.append((seconds, own, total, calls))
            print(
                f"{corpus.stat().st_size >> 20:,} MiB, budget {options.budget * scale:g}: {seconds:.0f} s, "
                f"harness {own:.0f} MiB, all processes {total:.0f} MiB, {calls:,} calls"
            )
    names = ("time", "harness memory", "all memory", "calls")
    print(", ".join(f"{name} {large / small:.2f}x" for name, small, large in zip(names, *runs, strict=True)))


if __name__ == "__main__":
    main()
