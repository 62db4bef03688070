"""Real servers and libraries: the race is found, and the cure that is printed ends it."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests/subjects/library_programs.py"


def test_the_example_app_races_under_uvicorn_until_it_is_cured():
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    benchmark = runpy.run_path(str(ROOT / "benchmarks/watch_targets.py"))
    assert benchmark["names_both_lines"](benchmark["served"](), "app.py")
    assert benchmark["served"](CURED="1")["verdict"] == "pass"


@pytest.mark.hub
@pytest.mark.torch
@pytest.mark.parametrize(
    ("program", "holder"),
    [("classifier", "TextClassificationPipeline"), ("retrieval", "SentenceTransformer")],
)
def test_a_tokenizer_inside_a_librarys_object_is_cured_by_the_printed_line(
    watch, pretrained, program, holder
):
    pytest.importorskip("sentence_transformers")
    pytest.importorskip("langchain_text_splitters")
    pretrained("sentence-transformers/all-MiniLM-L6-v2")
    done = watch(python=[PROGRAMS, program])
    assert (done.status, f"through a {holder}" in done.told) == (1, True), done.told
    cured = watch(python=[PROGRAMS, program, re.search(r"Cure: +(.*)", done.told)[1]])
    assert cured.status == 0, cured.told
