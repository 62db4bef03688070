import pytest


@pytest.mark.torch
@pytest.mark.full
def test_both_production_failures_happen_are_named_and_are_cured(follow):
    pytest.importorskip("torch")
    waits, local, served, _, raises, cached, served_too, _ = follow("examples/pickling")
    assert "put() succeeded" in waits
    assert "the worker allows" not in waits + raises
    assert "unpicklable: processor.tokenizer.__class__" in local
    assert "unpicklable: processor.__class__.allowed" in cached
    assert served.splitlines()[-1] == served_too.splitlines()[-1]
    assert "the worker allows" in served.splitlines()[-1]
