"""What can be told about a class from its code, before any of it runs."""

import dis
import inspect
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from tokstress.wrappers._state._anatomy import per_class

LOOKUPS = frozenset(
    """__call__ __len__ __bool__ __repr__ __str__ __contains__ __getitem__ __eq__ __ne__ __hash__ encode
    encode_plus encode_batch encode_batch_fast batch_encode_plus tokenize pad decode decode_batch batch_decode
    apply_chat_template convert_tokens_to_ids convert_ids_to_tokens convert_tokens_to_string token_to_id
    id_to_token get_vocab get_vocab_size get_added_vocab get_added_tokens_decoder get_special_tokens_mask
    get_chat_template get_prompt_ids num_special_tokens_to_add prepare_for_model
    build_inputs_with_special_tokens encode_message_with_chat_template clean_up_tokenization post_process
    to_str async_encode async_encode_batch async_encode_batch_fast async_decode_batch""".split()  # noqa: SIM905
)
"""In transformers and tokenizers, these change nothing. In any other code that is only hoped, and checked."""
_LIBRARIES = ("transformers", "tokenizers")
_NEUTRAL = (*_LIBRARIES, "builtins", "typing", "abc")
_EDITORS = {"add", "append", "appendleft", "clear", "extend", "insert", "pop", "setdefault", "update"}


def _package(definition: Any) -> str:
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def _own_classes(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if _package(base) not in _NEUTRAL]


@per_class
def is_known(cls: type, name: str) -> bool:
    """Whether using this member runs only code of a tokenizer of transformers or tokenizers."""
    roots = ("PreTrainedTokenizerBase", "Tokenizer", "BaseTokenizer")
    library = [base for base in cls.__mro__ if _package(base) in _LIBRARIES]
    if not any(base.__name__ in roots for base in library):
        return False
    own = {key for base in _own_classes(cls) for key, each in vars(base).items() if hasattr(each, "__get__")}
    own -= {"__init__", "__dict__", "__weakref__"}
    hooks = {"__getattr__", "__getattribute__", "__setattr__", name}
    return not any(key in hooks or hasattr(library[0], key) for key in own)


@per_class
def is_computed(cls: type, name: str) -> bool | None:
    """Whether reading this attribute runs code. None if it does unless the instance has it."""
    member = inspect.getattr_static(cls, name, None)
    if member is None:
        return None if hasattr(cls, "__getattr__") else False
    return hasattr(member, "__get__") and type(member) not in (MemberDescriptorType, GetSetDescriptorType)


def is_lazy(function: Any) -> bool:
    inner = inspect.unwrap(function)
    return inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)


def may_keep_state(cls: type) -> bool:
    """Whether a method of the user's, other than those that build it, seems to write to an attribute."""

    def writes(code: CodeType) -> bool:
        steps = list(dis.get_instructions(code))
        return any(
            now.opname in ("STORE_ATTR", "DELETE_ATTR")
            or (
                last.opname == "LOAD_ATTR"
                and now.opname in ("LOAD_ATTR", "LOAD_METHOD")
                and now.argval in _EDITORS
            )
            or (earlier.opname == "LOAD_ATTR" and now.opname == "STORE_SUBSCR")
            for earlier, last, now in zip(steps, steps[1:], steps[2:], strict=False)
        )

    members = (
        inspect.unwrap(getattr(each, "fset", None) or each)
        for base in _own_classes(cls)
        for name, each in vars(base).items()
        if name not in ("__init__", "__post_init__", "__getstate__", "__setstate__")
    )
    return any(isinstance(each, FunctionType) and writes(each.__code__) for each in members)
