"""Mutants of our own wrappers and offload, each checked as a user's code would be.

A scenario that never comes to the mutated place cannot tell a mutant from the original. So each subject is
first checked unmutated, which it must pass, and that shows which scenarios are worth running on which mutant.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from journal import Journal, Result, table
from mutation import RULES, Mutant, instrumented, mark_of, mutants_of
from survivors import HARMLESS, HELD_BY_A_TEST

import tokstress
from tokstress._core.errors import UsageError
from tokstress._core.report import Report
from tokstress._core.settings import Settings
from tokstress._processes.server import Home, Server, import_path
from tokstress._run.loop import unfold
from tokstress._run.scenarios import discovery
from tokstress._run.targets import recipe_for

ROOT = Path(__file__).parents[2]
PACKAGE = Path(tokstress.__file__).parent
FILES = sorted(
    str(path.relative_to(PACKAGE))
    for folder in ("wrappers", "wrappers/_state", "offload", "offload/_dialect")
    for path in PACKAGE.glob(f"{folder}/*.py")
)
_FEW = ["race.truncation", "race.two-pauses", "api.agreement", "api.changes", "api.racing-changes"]
_FEW += ["api.edits", "api.interrupts"]
SUBJECTS = {
    "pool": ["*"],
    "guided": ["*"],
    "processor": ["api.processor", "api.changes"],
    "uncopyable": [*_FEW, "race.lease"],
    "deep_copies": _FEW[:1],
    "coroutines": ["race.truncation", "asyncio.*"],
    "Leases": ["race.truncation", "asyncio.*"],
    "shared_by_row": ["logits.requests", "logits.beams", "logits.race", "logits.threads", "race.two-pauses"],
    "bad_words": ["logits.batch", "logits.layout", "logits.race"],
}
"""Factories in subjects.py, and their scenarios. The first two are the usual ones; the rest fill gaps."""
TRANSPORTS = ("pickle:5", "deepcopy", "copy", "fork")


@contextmanager
def altered(sources: dict[str, str]) -> Iterator[Home]:
    """A copy of the package with these files replaced, for the subject's processes alone."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(PACKAGE, f"{folder}/tokstress")
        for file, source in sources.items():
            Path(folder, "tokstress", file).write_text(source)
        yield Home(sys.executable, (folder, *import_path()), folder)


def steps(server: Server, home: Home, subject: str, ids: Sequence[str]) -> Iterator[Report]:
    """Scenarios are named by id, so that an advisory counts."""
    sharing = "shared" if subject.startswith("shared") else "per-request"
    recipe = recipe_for(f"{Path(__file__).with_name('subjects.py')}:{subject}", sharing=sharing)
    settings = Settings(timeout=5, jobs=1, transports=TRANSPORTS, json=f"{home.folder}/report.json")
    with closing(unfold(server, recipe, discovery.select(ids), settings)) as reports:
        yield from reports


def survey(subject: str) -> Result:
    ids = [each.id for each in discovery.select(SUBJECTS[subject])]
    reached: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as name:
        marks = Path(name)
        sources = {file: instrumented(file, (PACKAGE / file).read_text(), marks) for file in FILES}
        with altered(sources) as home, Server(home) as server:
            for report in steps(server, home, subject, ids):
                found = [each.name for each in marks.iterdir()]
                if not report.results:
                    built = found  # what building does, any scenario may feel
                elif report.results[-1].verdict == "pass":
                    reached[report.results[-1].scenario] = sorted({*built, *found})
                for each in found:
                    (marks / each).unlink()
    if not report.passed:
        raise RuntimeError(f"the unmutated subject does not pass:\n{tokstress.render(report)}")
    return {"verdict": report.verdict, "reached": reached}


def hunt(mutant: Mutant, subject: str, ids: list[str]) -> Result:
    with altered({mutant.file: mutant.source}) as home, Server(home) as server:
        try:
            report = next((each for each in steps(server, home, subject, ids) if each.findings), None)
        except UsageError as error:
            return {"verdict": "caught", "by": str(error)}
    if report is None:
        return {"verdict": "survived"}
    return {"verdict": "caught", "by": report.results[-1].scenario}


def put_to_its_test(mutant: Mutant, test: str) -> Result:
    with altered({mutant.file: mutant.source}) as home:
        line = [sys.executable, "-m", "pytest", "-xq", "-p", "no:cacheprovider", f"tests/{test}"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(home.path)}
        done = subprocess.run(line, cwd=ROOT, env=environment, capture_output=True, timeout=600, check=False)
    return {"verdict": "failed" if done.returncode == 1 else f"exit {done.returncode}"}


def _caught(journal: Journal, mutants: dict[str, Mutant]) -> set[str]:
    caught: set[str] = set()
    surveys = journal.run(survey, {f"survey of {each}": (each,) for each in SUBJECTS})
    for subject, surveyed in zip(SUBJECTS, surveys.values(), strict=True):
        cases = {}
        for name, mutant in mutants.items():
            ids = [
                id for id, marks in surveyed["reached"].items() if mark_of(mutant.file, mutant.site) in marks
            ]
            if ids and name not in caught:
                cases[f"{name} as {subject}"] = (mutant, subject, ids)
        results = journal.run(hunt, cases)
        caught |= {str(cases[trial][0]) for trial, each in results.items() if each["verdict"] == "caught"}
    return caught


def run(journal: Journal) -> bool:
    mutants = {str(each): each for file in FILES for each in mutants_of(file, (PACKAGE / file).read_text())}
    fates = dict.fromkeys(_caught(journal, mutants), "caught")
    survivors = [name for name in mutants if name not in fates]
    tested = {name: test for name in survivors for end, test in HELD_BY_A_TEST.items() if name.endswith(end)}
    tests = journal.run(put_to_its_test, {f"{t} on {name}": (mutants[name], t) for name, t in tested.items()})
    fates |= {name: "tested" for name, t in tested.items() if tests[f"{t} on {name}"]["verdict"] == "failed"}
    fates |= {name: "harmless" for name in survivors if name.endswith(tuple(HARMLESS))}
    rows = []
    for rule in (*RULES, "all"):
        tally = Counter(fates.get(name) for name, each in mutants.items() if rule in (each.rule, "all"))
        rows.append((rule, tally.total(), *(tally[each] for each in ("caught", "tested", "harmless", None))))
    header = ("rule", "mutants", "caught by a check", "only by a unit test", "harmless", "unexplained")
    print(table(header, rows))
    for name in mutants:
        if name not in fates:
            print(f"unexplained: {name}")
    return len(fates) == len(mutants)
