"""This module runs subjects in another Python environment, to which it lends this copy of tokstress."""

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
"""The packages that our children import and a serving environment may lack. Its own versions come first."""
_OLDEST_PYTHON = (3, 11)
_TIMEOUT = 60


@dataclass(frozen=True)
class Interpreter:
    """A Python interpreter, with the facts that `probe` reports about its environment."""

    python: str
    path: Sequence[str]
    stdlib: str
    projects: Mapping[str, list[str]]
    origins: Mapping[str, str | None]


@dataclass(frozen=True)
class Home:
    """The interpreter, import path and working folder of a server that does not share the harness's.

    The import path must lead to the same copy of tokstress that the harness runs.
    """

    python: str
    path: tuple[str, ...]
    folder: str


def import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]


def locate(python: str, option: str) -> str:
    """Return the absolute path of the Python that the user named by its program or its environment's folder.

    `option` is the command-line option that named it, for the error message.
    """
    path = os.path.expanduser(python)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise UsageError(f"{option} {python}: no such program; name an environment or its bin/python")
    # Links are not resolved, because an environment's `python` is a link that leads out of the environment.
    return os.path.abspath(found)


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
    """Run the program and return its last line of output, since start-up files may print earlier lines."""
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
    """Raise `UsageError` unless that Python can import the harness. Our compiled psutil may not
    load there.
    """
    script = (
        "import json, sys; sys.path[:] = json.load(sys.stdin); import psutil, tokstress._processes.forkserver"
    )
    try:
        _ask(python, "-P", "-c", script, given=json.dumps(path))
    except UsageError as error:
        raise UsageError(
            f"{error}; install what tokstress needs there: {python} -m pip install psutil cloudpickle"
        ) from None
