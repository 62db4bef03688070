"""Runs subjects in another Python environment, which need not have tokstress: we lend it this one."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import util
from pathlib import Path

from tokstress._core.errors import UsageError
from tokstress._processes import probe

OURS = ("tokstress", "tokstress_scenarios")
PACKAGE = Path(__file__).parents[1]
_DEPENDENCIES = (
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
_OLDEST_PYTHON = (3, 11)
_TIMEOUT = 60


@dataclass(frozen=True)
class Interpreter:
    """A Python, and what `probe` says of it."""

    python: str
    path: Sequence[str]
    stdlib: str
    projects: Mapping[str, list[str]]
    origins: Mapping[str, str | None]


@dataclass(frozen=True)
class Home:
    """Where a server runs, if that is not where the harness does. It must find this very tokstress."""

    python: str
    path: tuple[str, ...]
    folder: str


def import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


def locate(python: str, option: str) -> str:
    """The absolute path of a Python that `option` named by its program, or by its environment's folder."""
    path = os.path.expanduser(python)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise UsageError(f"{option} {python}: no such program; name an environment or its bin/python")
    return os.path.abspath(found)  # not resolved: an environment's program is a link out of it


def inspect(program: str | None, names: Iterable[str] = ()) -> Interpreter:
    """Ask a Python, or ours if none is given, where it finds things. `names` are modules to look for."""
    if program is None:
        return replace(Interpreter(sys.executable, **probe.probe(names)), path=import_path())
    version = _ask(program, "-c", "import sys; print('\\n%d.%d' % sys.version_info[:2])")
    if not version.replace(".", "", 1).isdigit():
        raise UsageError(f"{program} is not a Python interpreter")
    if tuple(map(int, version.split("."))) < _OLDEST_PYTHON:
        raise UsageError(
            f"{program} is Python {version}, and subjects are run under 3.11 or later; "
            "install its packages in an environment of a newer Python"
        )
    answer = json.loads(_ask(program, "-P", probe.__file__, given=json.dumps(list(names))))
    return replace(Interpreter(program, **answer), path=[os.path.abspath(each) for each in answer["path"]])


def _ask(program: str, *arguments: str, given: str = "") -> str:
    """The last line of its output, since start-up files may print."""
    try:
        done = subprocess.run(
            [program, *arguments],
            input=given,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"cannot run {program}: {error}") from None
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise UsageError(f"{program} exited with status {done.returncode}: {said}".rstrip(": "))
    return done.stdout.strip().rpartition("\n")[2]


def lend(
    python: str, path: Sequence[str], scratch: Path, instead: Mapping[str, Path] | None = None
) -> tuple[str, ...]:
    """Return `path` with tokstress before it and our dependencies after it, as links in `scratch`.

    The harness talks to its children by pickles, so they must run this very tokstress, even where another
    is installed. Links bring nothing else of our environment along, such as our version of tokenizers.
    `instead` replaces the parts of tokstress that are themselves subjects, such as `wrappers`.
    """
    front, back = scratch / "tokstress-front", scratch / "tokstress-back"
    (front / "tokstress").mkdir(parents=True)
    back.mkdir()
    for part in PACKAGE.iterdir():
        if part.name != "__pycache__":
            (front / "tokstress" / part.name).symlink_to((instead or {}).get(part.name, part))
    for folder, names in ((front, OURS[1:]), (back, _DEPENDENCIES)):
        for spec in filter(None, map(util.find_spec, names)):
            home = Path(next(iter(spec.submodule_search_locations or ()), str(spec.origin)))
            (folder / home.name).symlink_to(home)
    lent = (str(front), *path, str(back))
    if python != sys.executable:
        _require_harness(python, lent)
    return lent


def _require_harness(python: str, path: Sequence[str]) -> None:
    """Our psutil is compiled, so it may not load under another interpreter."""
    script = (
        "import json, sys; sys.path[:] = json.load(sys.stdin); import psutil, tokstress._processes.forkserver"
    )
    try:
        _ask(python, "-P", "-c", script, given=json.dumps(path))
    except UsageError as error:
        raise UsageError(
            f"{error}; install what tokstress needs there: {python} -m pip install psutil cloudpickle"
        ) from None
