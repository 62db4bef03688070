"""The kinds of subject that there are."""

from functools import cache
from typing import Any

from tokstress._core import plugins
from tokstress._kinds.engines.served import EngineProcessor
from tokstress._kinds.logits.processors import LogitsProcessor
from tokstress._kinds.objects.objects import Object
from tokstress._kinds.tokenizers.compiled import Compiled
from tokstress._kinds.tokenizers.libraries import Mistral, SentencePiece, Tiktoken
from tokstress._kinds.tokenizers.tokenizer import Processor, Tokenizer
from tokstress._subjects.kind import SubjectKind

_IN_ORDER = (
    EngineProcessor,
    Tiktoken,
    SentencePiece,
    Mistral,
    Compiled,
    Object,
    Processor,
    LogitsProcessor,
    Tokenizer,
)
_OURS: dict[str, SubjectKind] = {each.name: each() for each in _IN_ORDER}


@cache
def added() -> dict[str, SubjectKind]:
    """Those of plugins."""
    return plugins.by_name("tokstress.subjects", SubjectKind, _OURS)


def named(name: str) -> SubjectKind:
    return _OURS.get(name) or added()[name]


def of(subject: Any) -> SubjectKind:
    return next(each for each in (added() | _OURS).values() if each.claims(subject))
