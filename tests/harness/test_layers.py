"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each part of the package, and what it may import besides itself.
ALLOWED = {
    "wrappers": set(),
    "offload": {"_signatures", "wrappers"},
    "_data": set(),
    "_engine": {"_data", "_signatures", "offload", "wrappers"},
    "_runner": {"_data", "_engine"},
    "_input": {"_data"},
    "_check": {"_data", "_engine", "_input", "_runner"},
    "_gate": {"_check", "_data", "_engine", "_runner"},
    "_views": {"_data"},
}


def imported(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from (name.split(".")[1:] for name in names if name.startswith("tokstress."))


@pytest.mark.parametrize("layer", ALLOWED)
def test_a_layer_imports_only_those_below_it(layer):
    used = {parts[0] for parts in imported(ROOT / "harness/tokstress" / layer)}
    assert layer in used
    assert used - {layer} <= ALLOWED[layer]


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
