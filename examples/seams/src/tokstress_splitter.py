"""A kind of subject: text splitters, which have no `encode` and return no ids."""

from collections.abc import Iterator

from tokstress.plugins import Samples, SubjectKind
from tokstress.scenarios import Call


class Splitter(SubjectKind):
    name = "splitter"
    cure = "splitter.tokenizer = tokstress.wrappers.make_thread_safe(splitter.tokenizer)"

    def claims(self, subject: object) -> bool:
        return hasattr(subject, "split_text")

    def calls(self, samples: Samples) -> Iterator[Call]:
        yield Call("split_text", (samples.text,))
        yield Call("split_text", (samples.special_text,))
