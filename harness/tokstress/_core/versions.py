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
    """Return `ProcessorMixin.__call__`, or a stand-in for transformers 4.43, which has none."""
    return vars(mixin).get("__call__", lambda self, text, **options: self.tokenizer(text, **options))


class _Tag:
    pass


def witness(replica: Any) -> Any:
    """Return an object that is freed with the replica, and takes a weak reference.

    That is the replica itself if possible. Backends before tokenizers 0.23, and compiled ones, take none.
    """
    try:
        weakref.ref(replica)
    except TypeError:
        return vars(replica).setdefault("_tokstress_tag", _Tag())
    return replica


def is_borrow_error(text: str) -> bool:
    """Whether it is the error that a backend before 0.23 raises if it is changed during another's call."""
    return text.startswith(_BORROW_ERRORS)
