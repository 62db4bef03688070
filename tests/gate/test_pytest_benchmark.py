import json
from importlib.util import find_spec

import pytest

from tokstress._kinds.tokenizers.timing import WORKS

APP = "import sys; sys.path.insert(0, {folder!r})\nfrom costs import {name} as make\n"


@pytest.fixture
def benchmarks(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # this test may itself run in one
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return lambda *arguments: pytester.runpytest_subprocess(*arguments, timeout=300)


@pytest.mark.full
def test_each_workload_is_a_benchmark_with_no_test_file(benchmarks, pytester):
    plots = bool(find_spec("pygal"))  # the extra `histogram`
    done = benchmarks(
        "--tokstress",
        "builtin:bpe",
        "--benchmark-only",
        "--benchmark-json=b.json",
        *["--benchmark-histogram=plot"] * plots,
    )
    done.assert_outcomes(passed=len(WORKS))
    assert (pytester.path / "plot-decode.svg").exists() == plots
    saved = json.loads((pytester.path / "b.json").read_text())["benchmarks"]
    assert [each["group"] for each in saved] == [str(work) for work in WORKS]
    assert all(each["stats"]["min"] > 0 and each["stats"]["rounds"] == 15 for each in saved)


@pytest.mark.full
def test_a_saved_run_catches_a_gross_slowdown_of_a_configured_subject(benchmarks, pytester, subject):
    pytester.makepyprojecttoml('[tool.tokstress]\nsubjects = ["app:make"]\n')

    def run(name, *arguments):
        pytester.makepyfile(app=APP.format(folder=subject("costs:").rpartition("/")[0], name=name))
        return benchmarks("--tokstress-bench", "-k", "short-prompt and not threads and not tasks", *arguments)

    assert run("Pooled", "--benchmark-autosave").ret == 0
    slow = run("SlowOnShortPrompts", "--benchmark-compare", "--benchmark-compare-fail=min:99%")
    assert slow.ret == 1
    assert "Performance has regressed" in slow.stderr.str() + slow.stdout.str()


def test_it_refuses_to_measure_under_xdist(benchmarks):
    done = benchmarks("--tokstress-bench", "--tokstress", "builtin:bpe", "-n", "2", "--benchmark-compare")
    assert done.ret == pytest.ExitCode.USAGE_ERROR
    assert "speed is never measured beside other workers" in done.stderr.str()
