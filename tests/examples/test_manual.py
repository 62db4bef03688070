"""The commands of the manual exit as their pages say, and print what their pages show."""

from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.hub
def test_the_tutorial_finds_and_cures_both_bugs_and_its_gate_catches_a_slowdown(follow, pretrained):
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    pretrained("openai-community/gpt2")
    printed = follow("examples/tutorial", "docs/tutorial.md")
    assert len(printed) == (DOCS / "tutorial.md").read_text().count("\n$ ")


def _page(name, example, *needs):
    marks = [getattr(pytest.mark, each) for each in needs]
    return pytest.param(name, example, needs, marks=marks, id=name)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "example", "needs"),
    [
        _page("watching", "examples/watch"),
        _page("protect", "examples/watch"),
        _page("checking", "examples/tutorial", "hub"),
        _page("testing", "examples/tutorial"),
        _page("objects", "examples/tutorial", "hub"),
        _page("requests", "examples/tutorial"),
        _page("safety", "examples/tutorial"),
        _page("boundaries", "examples/tutorial", "hub"),
        _page("strategies", "examples/tutorial", "hub"),
        _page("reports", "reports"),
        _page("logits", "examples/tutorial", "torch"),
        _page("engines", "examples/tutorial", "torch"),
        _page("offload", "examples/tutorial", "hub", "torch"),
    ],
)
def test_a_page_shows_what_its_commands_print(name, example, needs, follow, pretrained):
    if "torch" in needs:
        pytest.importorskip("torch")
        pytest.importorskip("llguidance")
    if "hub" in needs:
        pretrained("openai-community/gpt2")
    printed = follow(example, f"docs/{name}.md")
    assert len(printed) == (DOCS / f"{name}.md").read_text().count("\n$ ")
