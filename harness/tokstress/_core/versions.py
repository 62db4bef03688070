"""All that the harness does differently on older versions of tokenizers and transformers.

Each function finds out what the library does, so none holds a version number that could be wrong.
"""

import weakref
from typing import Any

_BORROW_ERRORS = ("RuntimeError: Already borrowed", "RuntimeError: Already mutably borrowed")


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
