import json

import pytest

from tokstress._bench.comparison import _ranked, strategies

MINE = """
from tokstress.wrappers import make_thread_safe

def pooled(tok):
    return make_thread_safe(tok, size=2)

def unguarded(tok):
    return tok

class hoards:
    # It keeps 400 MiB once it has seen a very long prompt, which only the timing sends.

    def __init__(self, tok):
        self._tok, self._kept = pooled(tok), None

    def __call__(self, text, **options):
        if len(text) > 90_000 and not self._kept:
            self._kept = b"x" * (400 << 20)
        return self._tok(text, **options)
"""


@pytest.mark.full
def test_the_table_ranks_only_what_passed_and_ends_with_code_to_paste(command, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    named = [word for name in ("none", "mine:unguarded", "mine:pooled") for word in ("--strategy", name)]
    done = command("compare", *named, "--scenario", "race.tokenize", "--json", "c.json")
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(
        "Recommended: mine:pooled\n\n    from mine import pooled\n    tok = pooled(tok)\n"
    )
    assert "mine:unguarded is not ranked. race.tokenize: " in done.stdout
    rows = json.loads((tmp_path / "c.json").read_text())["measurements"]
    assert [(row["strategy"], row["rank"]) for row in rows] == [
        ("mine:pooled", 1),
        ("none", None),
        ("mine:unguarded", None),
    ]
    for row in rows:
        shapes = {(each["tokens"], each["threads"], each["through_processor"]) for each in row["workloads"]}
        assert shapes == {(n, t, False) for n in (16, 1000) for t in (1, 2, 8)} | {
            (16, 1, True),
            (0, 1, False),
        }
        assert all(len(each["calls_per_second"]["samples"]) == 9 for each in row["workloads"])


@pytest.mark.full
def test_a_strategy_that_outgrows_max_memory_while_timed_is_not_ranked(command, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    named = ("--strategy", "mine:hoards", "--strategy", "lock", "--scenario", "race.truncation")
    done = command("compare", *named, "--max-memory", 400)
    assert "mine:hoards is not ranked. While it was timed, it grew past the limit of 400 MiB" in done.stdout
    assert "Recommended: lock" in done.stdout


def test_queue_wins_a_tie_and_loses_to_what_is_clearly_faster():
    def row(name, rate, verdict="pass"):
        workloads = [{"calls_per_second": {"median": rate}, "through_processor": False}]
        return {"strategy": name, "verdict": verdict, "workloads": workloads}

    rows = [row("none", 900, "fail"), row("unsure", 800, "inconclusive"), row("tie", 102), row("queue", 100)]
    assert [(each["strategy"], each["rank"]) for each in _ranked([*rows, row("fast", 120)])] == [
        *(("fast", 1), ("queue", 2), ("tie", 3), ("none", None), ("unsure", None)),
    ]


def test_a_users_strategy_is_set_beside_ours_unless_some_are_named():
    assert strategies(["mine:wrap"]) == [
        "none",
        "lock",
        "thread-local",
        "queue",
        "fast",
        "protect",
        "deepcopy-queue",
        "mine:wrap",
    ]
    assert strategies(["queue", "mine:wrap"]) == ["queue", "mine:wrap"]
