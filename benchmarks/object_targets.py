"""Checks real libraries' objects with no declaration, raw and cured, each against its bare load.

python benchmarks/object_targets.py [NAME]...
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUBJECTS = Path(__file__).parents[1] / "tests/subjects"
MODELS = ("embedder", "classifier", "reranker", "retrieval")
TOKENIZERS = ("tiktoken", "sentencepiece", "mistral", "tekken")


def seconds_of(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=SUBJECTS, capture_output=True, check=False)
    return time.perf_counter() - started


def row(name, strategy, bare):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--strategy", strategy, "--json", path := f"{folder}/report.json"]
        seconds = seconds_of("-m", "tokstress", "check", f"libraries.py:{name}", *options)
        report = json.loads(Path(path).read_text())
    causes = sorted({each["cause"] for result in report["results"] for each in result["findings"]})
    calls = sum(result["calls"] for result in report["results"])
    took = f"{seconds:.0f} s, {seconds / bare:.1f}x"
    print(
        f"| {name} | {strategy} | {report['verdict']} | {calls:,} | {took} | {'; '.join(causes)} |",
        flush=True,
    )


if __name__ == "__main__":
    print("| subject | strategy | verdict | calls | against a bare load | causes |\n" + "|---" * 6 + "|")
    for name in sys.argv[1:] or (*MODELS, *TOKENIZERS):
        bare = sorted(seconds_of("-c", f"import libraries; libraries.{name}()") for _ in range(3))[1]
        for strategy in ("none", "queue")[: 1 + (name in MODELS)]:
            row(name, strategy, bare)
