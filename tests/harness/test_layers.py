"""Imports point one way."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tokstress._core import kinds

ROOT = Path(__file__).parents[2]
STACK = [
    "_core",
    "_tracing",
    "_subjects",
    "_runner",
    "_transports",
    "_processes",
    "_plans",
    "_kinds",
    "_run",
    "_bench",
    "_watch",
]
LEAVES = {"_options", "_signatures", "_startup", "_protect", "offload", "wrappers"}
# Each part of the package, and what it may import besides itself.
ALLOWED = {
    **{layer: {*STACK[:place], *LEAVES} for place, layer in enumerate(STACK)},
    **{top: {*STACK, *LEAVES, "_views"} for top in ("_cli", "_pytest")},
    "_run": {*STACK[:-2], *LEAVES, "_views"},
    "_views": {"_core"},
    "offload": {"_signatures", "wrappers"},
    "wrappers": set(),
    "_startup": set(),
    "_protect": {"_startup", "wrappers"},
}


def imported(folder):
    for path in [folder] if folder.is_file() else folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level or {"startup", "_startup"} & {*path.parts}, (
                    f"{path} has a relative import"
                )
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from (name.split(".")[1:] for name in names if name.startswith("tokstress."))


@pytest.mark.parametrize("layer", ALLOWED)
def test_a_layer_imports_only_those_below_it(layer):
    used = {parts[0] for parts in imported(ROOT / "harness/tokstress" / layer)}
    assert layer in used
    assert used - {layer} <= ALLOWED[layer]


def test_no_modules_import_each_other_in_a_circle_even_for_types():
    package = ROOT / "harness/tokstress"
    files = {path.relative_to(package).with_suffix("").parts: path for path in package.rglob("*.py")}
    graph = {
        name: {each for parts in imported(path) for each in ((*parts,), (*parts[:-1],)) if each in files}
        for name, path in files.items()
    }
    assert graph["_processes", "keeper"] == {("_processes", "forkserver"), ("_processes", "system")}
    graphlib.TopologicalSorter(graph).prepare()


def kinds_imported_by(path):
    folders = {parts[1] for parts in imported(path) if parts[0] == "_kinds" and len(parts) > 1}
    return folders & set(kinds.FOLDERS)


def test_only_the_public_names_reach_into_a_kinds_folder_and_none_into_the_engines():
    package = ROOT / "harness/tokstress"
    outside = [p for p in package.rglob("*.py") if p.parent.parts[len(package.parts) :][:1] != ("_kinds",)]
    reaching = {str(path.relative_to(package)) for path in outside if kinds_imported_by(path)}
    # `compare` ranks the strategies for a tokenizer, and so is about that kind alone.
    assert reaching == {"scenarios.py", "_run/subject.py", "_bench/comparison.py"}
    with_engines = {path for path in package.rglob("*.py") if "engines" in kinds_imported_by(path)}
    assert with_engines
    assert all(path.is_relative_to(package / "_kinds/engines") for path in with_engines)


def test_the_architecture_page_lists_the_layers_in_their_order():
    listed = re.findall(r"^\| `(\w+)`", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert [each for each in listed if each in STACK] == STACK[::-1]


def test_the_built_in_scenarios_use_the_public_api_alone():
    used = list(imported(ROOT / "scenarios"))
    assert used
    assert [parts for parts in used if any(part.startswith("_") for part in parts)] == []


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from tokstress import check; import tokstress._cli", ("torch", "transformers", "hypothesis")),
        ("import tokstress.wrappers", ("torch", "transformers", "hypothesis", "pytest", "tokstress._")),
    ],
)
def test_an_import_brings_nothing_heavy(statement, unwanted):
    line = [sys.executable, "-c", f"{statement}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name.startswith(unwanted)] == []
