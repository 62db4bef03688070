"""The environment that a baseline runs in, and lending it this tokstress."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import util
from pathlib import Path

from tokstress._bench.gate import probe
from tokstress._core.errors import UsageError
from tokstress._processes.server import import_path

OURS = ("tokstress", "tokstress_scenarios")
PACKAGE = Path(__file__).parents[2]
_SPARES = (
    "psutil",
    "cloudpickle",
    "hypothesis",
    "_hypothesis_globals",
    "_hypothesis_ftz_detector",
    "sortedcontainers",
    "jinja2",
    "markupsafe",
)
"""What our children import and a serving environment may lack. Its own versions come first."""
_OLDEST = (3, 11)
_PATIENCE = 60


@dataclass(frozen=True)
class Interpreter:
    python: str
    path: Sequence[str]
    stdlib: str
    projects: Mapping[str, list[str]]
    origins: Mapping[str, str | None]


def inspect(python: str | None, names: Iterable[str] = ()) -> Interpreter:
    """Describe the named Python, or ours if it is None. The name is a program, or an environment's folder."""
    if python is None:
        return replace(Interpreter(sys.executable, **probe.probe(names)), path=import_path())
    program = _located(python)
    version = _ask(program, "-c", "import sys; print('\\n%d.%d' % sys.version_info[:2])")
    if not version.replace(".", "", 1).isdigit():
        raise UsageError(f"--baseline-python {python} is not a Python interpreter")
    if tuple(map(int, version.split("."))) < _OLDEST:
        raise UsageError(
            f"--baseline-python {python} is Python {version}, and subjects are run under 3.11 or later; "
            "install the baseline's packages in an environment of a newer Python"
        )
    answer = json.loads(_ask(program, "-P", probe.__file__, given=json.dumps(list(names))))
    return replace(Interpreter(program, **answer), path=[os.path.abspath(each) for each in answer["path"]])


def _located(python: str) -> str:
    path = os.path.expanduser(python)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise UsageError(
            f"--baseline-python {python}: no such program; name an environment or its bin/python"
        )
    return os.path.abspath(found)  # not resolved: an environment's program is a link out of it


def _ask(program: str, *arguments: str, given: str = "") -> str:
    """Run the program and return its last line of output. Its start-up files may print other lines."""
    try:
        done = subprocess.run(
            [program, *arguments],
            input=given,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"cannot run --baseline-python {program}: {error}") from None
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise UsageError(
            f"--baseline-python {program} exited with status {done.returncode}: {said}".rstrip(": ")
        )
    return done.stdout.strip().rpartition("\n")[2]


def require_harness(python: str, path: Iterable[str]) -> None:
    """Raise unless that Python can import the harness. Our psutil is compiled, and may not load there."""
    script = (
        "import json, sys; sys.path[:] = json.load(sys.stdin); import psutil, tokstress._processes.forkserver"
    )
    try:
        _ask(python, "-P", "-c", script, given=json.dumps(list(path)))
    except UsageError as error:
        raise UsageError(
            f"{error}; install what tokstress needs there: {python} -m pip install psutil cloudpickle"
        ) from None


def lend(front: Path, back: Path, instead: Mapping[str, Path]) -> None:
    """Fill a folder for each end of the import path with links, so that nothing else of ours comes along.

    The harness talks to its children by pickles, so they must run this very tokstress, even where another
    is installed. `instead` replaces parts of it that are subjects, such as `wrappers`.
    """
    (front / "tokstress").mkdir()
    for part in PACKAGE.iterdir():
        if part.name != "__pycache__":
            (front / "tokstress" / part.name).symlink_to(instead.get(part.name, part))
    for folder, names in ((front, OURS[1:]), (back, _SPARES)):
        for spec in filter(None, map(util.find_spec, names)):
            home = Path(next(iter(spec.submodule_search_locations or ()), str(spec.origin)))
            (folder / home.name).symlink_to(home)
