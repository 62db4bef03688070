"""Recognises libraries' classes by name, so that none of those libraries has to be imported."""

from typing import Any


def extends(subject: Any, package: str, *names: str) -> bool:
    """Return whether the subject is of one of these classes. This uses `__class__`, which pools imitate."""
    bases = subject.__class__.__mro__
    return any(e.__module__.partition(".")[0] == package and e.__name__ in names for e in bases)


def is_library_model(subject: Any) -> bool:
    """Whether the subject is a pipeline of transformers or a model of sentence-transformers."""
    models = ("SentenceTransformer", "CrossEncoder", "SparseEncoder")
    return extends(subject, "transformers", "Pipeline") or extends(subject, "sentence_transformers", *models)
