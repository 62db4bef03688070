"""Says where an environment finds things, without importing them.

Another interpreter runs this file as a script, so it needs the standard library alone.
"""

import json
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata, util
from typing import Any
from urllib.parse import unquote, urlsplit


def probe(names: Iterable[str]) -> dict[str, Any]:
    """`names` are top-level modules to look for, besides those of projects installed from a folder."""
    projects = _local_projects()
    return {
        "path": sys.path,
        "stdlib": sysconfig.get_path("stdlib"),
        "projects": projects,
        "origins": {
            name: _origin(name) for name in {*names, *(n for each in projects.values() for n in each)}
        },
    }


def _local_projects() -> dict[str, list[str]]:
    """The folder or file that each came from, and its top-level modules as far as its records tell."""
    projects: dict[str, list[str]] = {}
    for each in metadata.distributions():
        with suppress(ValueError, KeyError, TypeError):
            url = urlsplit(json.loads(each.read_text("direct_url.json") or "")["url"])
            if url.scheme == "file":
                files = [file.parts[0].partition(".")[0] for file in each.files or () if file.suffix == ".py"]
                names = {*(each.read_text("top_level.txt") or "").split(), *files}
                projects.setdefault(unquote(url.path), []).extend(
                    name for name in names if name.isidentifier() and not name.startswith("__editable__")
                )
    return projects


def _origin(name: str) -> str | None:
    """A package's folder, or a module's file."""
    with suppress(ImportError, ValueError):
        if spec := util.find_spec(name):
            return next(
                iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None
            )
    return None


if __name__ == "__main__":
    print("\n" + json.dumps(probe(json.load(sys.stdin))))
