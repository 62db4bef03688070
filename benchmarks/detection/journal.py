"""Runs trials side by side, and keeps each result as it comes, so that a long benchmark can be resumed."""

import json
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

Result = dict[str, Any]


class Journal:
    def __init__(self, path: Path | None, jobs: int) -> None:
        self._path, self._jobs = path, jobs
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._done: dict[str, Result] = {each["trial"]: each for each in map(json.loads, lines)}

    def run(self, trial: Callable[..., Result], cases: dict[str, Sequence[Any]]) -> dict[str, Result]:
        """`trial(*arguments)` for each case that has no result yet, in order."""
        with ProcessPoolExecutor(self._jobs, multiprocessing.get_context("spawn")) as pool:
            names = {pool.submit(trial, *cases[name]): name for name in cases if name not in self._done}
            try:
                for count, future in enumerate(as_completed(names), 1):
                    self._keep(result := {"trial": names[future], **future.result()})
                    print(f"{count}/{len(names)} {result['trial']}: {result['verdict']}", file=sys.stderr)
            finally:
                pool.shutdown(cancel_futures=True)
        return {name: self._done[name] for name in cases}

    def _keep(self, result: Result) -> None:
        self._done[result["trial"]] = result
        if self._path:
            with self._path.open("a") as file:
                file.write(json.dumps(result) + "\n")


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """As Markdown, which is how the manual holds it."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])
