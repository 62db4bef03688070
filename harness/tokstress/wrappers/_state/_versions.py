"""All that is done differently on older versions of tokenizers and transformers.

Each function finds out what the library does, so none holds a version number that could be wrong.
"""

import importlib
import weakref
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any

_BORROW_ERRORS = ("RuntimeError: Already borrowed", "RuntimeError: Already mutably borrowed")
_MODULES = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pre_tokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}


def add_as_they_are(backend: Any, tokens: list[Any]) -> None:
    """Add the tokens in order, the special ones as special. `add_tokens` of tokenizers 0.19 clears that."""
    if _keeps_special_flag():
        backend.add_tokens(tokens)
        return
    for special, run in groupby(tokens, attrgetter("special")):
        (backend.add_special_tokens if special else backend.add_tokens)(list(run))


@cache
def _keeps_special_flag() -> bool:
    from tokenizers import AddedToken, Tokenizer, models

    backend = Tokenizer(models.BPE())
    backend.add_tokens([AddedToken("<s>", special=True)])
    return bool(backend.get_added_tokens_decoder()[0].special)


def remove_component(backend: Any, name: str) -> None:
    """tokenizers 0.19 refuses None, and the nearest thing is an empty sequence."""
    try:
        setattr(backend, name, None)
    except TypeError:
        setattr(backend, name, importlib.import_module(f"tokenizers.{_MODULES[name]}").Sequence([]))


def decode_stream() -> Any:
    from tokenizers import __version__, decoders

    if not hasattr(decoders, "DecodeStream"):
        raise NotImplementedError(f"tokenizers {__version__} has no DecodeStream")
    return decoders.DecodeStream(skip_special_tokens=False)


def processor_call(mixin: type) -> Any:
    """`ProcessorMixin.__call__`. In transformers 4.43 each processor had to write its own."""
    return vars(mixin).get("__call__", lambda self, text, **options: self.tokenizer(text, **options))


class _Tag:
    pass


def witness(replica: Any) -> Any:
    """Something that dies with the replica. Before tokenizers 0.23, a backend takes no weak reference."""
    try:
        weakref.ref(replica)
    except TypeError:
        return vars(replica).setdefault("_tokstress_tag", _Tag())
    return replica


def is_borrow_error(text: str) -> bool:
    """Before tokenizers 0.23, a backend raises this if one thread changes it while another is inside."""
    return text.startswith(_BORROW_ERRORS)
