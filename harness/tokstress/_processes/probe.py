"""This script reports where a Python environment would find modules, without importing those modules.

Another interpreter runs this file, so it may use only the standard library.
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
    """Return the import path, the locally installed projects, and where each top-level module is found.

    The modules that are looked for are `names` and those of the local projects.
    """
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
    """Map the folder or file of each locally installed project to its recorded top-level modules."""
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
    """Return a package's folder or a module's file, or None if there is no such file."""
    with suppress(ImportError, ValueError):
        if spec := util.find_spec(name):
            return next(
                iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None
            )
    return None


if __name__ == "__main__":
    print("\n" + json.dumps(probe(json.load(sys.stdin))))
