"""`gate --baseline-python`, with tokstress installed beside tokenizers 1.0 and the baseline in our own."""

import sys
from pathlib import Path

import pytest

APP = """
import tokenizers

if tokenizers.__version__.startswith("0."):
    from old_app import Encoder
else:
    from new_app import {} as Encoder
"""


@pytest.mark.parametrize(
    ("name", "place", "status", "shown"),
    [
        ("TruncatesOnTheLeft", "with_broken_transformers", 1, "FAIL parity.options"),
        ("LimitsEachCall", "without_transformers", 0, "PASS parity.options"),
    ],
)
@pytest.mark.full(but=1)
def test_the_gate_compares_the_ids_of_the_two_environments(request, under, name, place, status, shown):
    Path(f"app_{status}.py").write_text(APP.format(name))
    line = ("gate", "--candidate", f"app_{status}:Encoder", "--baseline-python", sys.executable)
    options = ("--scenario", "parity.options", "--transport", "none", "--verbose")
    done = under(request.getfixturevalue(place), "-m", "tokstress", *line, *options)
    assert (done.returncode, shown in done.stdout) == (status, True), done.stdout + done.stderr
    assert "tokenizers 0." in done.stdout
