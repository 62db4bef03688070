"""This module copies the Python side of a library's tokenizer. The user's objects on it stay shared."""

import copy
from collections import OrderedDict, defaultdict
from typing import Any

from tokstress.wrappers._guard import POOL
from tokstress.wrappers._hooks import is_of_transformers

ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
_TABLES = ("_vocab", "_merges", "_vocab_scores")
_LARGE_TABLE = 256


def copy_of_attributes(tokenizer: Any, twin: Any, *, is_fast: bool) -> dict[str, Any]:
    """Copy all attributes but the backend and the pool. A reference to the tokenizer becomes `twin`."""
    state = vars(tokenizer).copy()
    state.pop(POOL, None)
    made = {id(tokenizer): twin}
    if is_fast:
        state.pop("_tokenizer", None)
        made |= {id(each): each for each in _unused_tables(state)}
    return {name: _copied(value, made) for name, value in state.items()}


def _unused_tables(state: dict[str, Any]) -> list[Any]:
    """Return the large tables that a fast tokenizer was built from, and never reads again."""
    tables = [*map(state.get, _TABLES), *state.get("init_kwargs", {}).values()]
    in_use = {id(value) for name, value in state.items() if name not in _TABLES}
    return [t for t in tables if isinstance(t, list | dict) and len(t) > _LARGE_TABLE and id(t) not in in_use]


def _is_a_helper(cls: Any) -> bool:
    """Whether it is a helper class of transformers, such as a slow tokenizer's trie or word splitter."""
    is_plain = cls.__new__ is object.__new__ and not hasattr(cls, "apply_chat_template")
    return is_plain and is_of_transformers(cls) and ".tokenization_" in cls.__module__


def _copied(value: Any, made: dict[int, Any]) -> Any:
    cls = type(value)
    if cls in ATOMS or id(value) in made:
        return made.get(id(value), value)
    if cls in (dict, OrderedDict, defaultdict, list, set):
        made[id(value)] = new = value.copy()
        if cls is not set and not ATOMS.issuperset(map(type, new if cls is list else new.values())):
            for key, item in list(enumerate(new) if cls is list else new.items()):
                new[key] = _copied(item, made)
    elif cls.__name__ == "AddedToken":
        made[id(value)] = copy.copy(value)
    elif _is_a_helper(cls):
        made[id(value)] = new = object.__new__(cls)
        vars(new).update(_copied(vars(value), made))
    return made.get(id(value), value)
