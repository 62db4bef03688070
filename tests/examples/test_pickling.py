import pytest


@pytest.mark.torch
@pytest.mark.full
def test_both_production_failures_happen_are_named_and_are_cured(follow):
    pytest.importorskip("torch")
    waits, local, served, _, raises, cached, served_too, _ = follow("pickling")
    assert (waits, raises) == ("put() succeeded\n", "")
    assert "unpicklable: processor.tokenizer.__class__" in local
    assert "unpicklable: processor.__class__.allowed" in cached
    assert served == served_too
    assert "the worker allows" in served
