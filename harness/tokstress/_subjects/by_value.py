"""Pickles by value the code that other processes cannot import, such as a script's or a test's own classes.

A real worker has such classes because it runs the same script. Our children do not run the script, so the
classes are sent by value and put back under their names. Otherwise pickling would fail only in our checks.
"""

import io
import os
import pickle
import sys
from collections.abc import Collection
from contextlib import ExitStack
from importlib.machinery import PathFinder
from types import FunctionType, ModuleType
from typing import Any


def import_root(name: str) -> str | None:
    """Return the folder from which a module can be imported, or None for a script or an unimportable name."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if name == "__main__" or not file:
        return None
    root = os.path.abspath(file)
    depth = name.count(".") + (2 if file.endswith("__init__.py") else 1)
    for _ in range(depth):
        root = os.path.dirname(root)
    return str(root) if PathFinder.find_spec(name.partition(".")[0], [root]) else None


def own_modules(*names: str) -> set[str]:
    """Return `__main__`, and each of the named modules that has a file but cannot be imported by its name."""
    with_files = (name for name in names if getattr(sys.modules.get(name), "__file__", None))
    return {"__main__", *(name for name in with_files if import_root(name) is None)}


def is_defined_in(value: Any, modules: Collection[str]) -> bool:
    if not issubclass(type(value), type | FunctionType) or value.__module__ not in modules:
        return False
    return getattr(sys.modules[value.__module__], value.__qualname__, None) is value


def send(payload: Any, modules: Collection[str]) -> bytes:
    """Pickle the payload, with the classes and functions from these modules included by value."""
    import cloudpickle

    definitions: list[Any] = []

    def reducer_override(self: Any, value: Any) -> Any:
        if is_defined_in(value, modules):
            definitions.append(value)
        return cloudpickle.Pickler.reducer_override(self, value)

    with ExitStack() as stack:
        for name in set(modules) - {"__main__"} - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        noting = type("Noting", (cloudpickle.Pickler,), {"reducer_override": reducer_override})
        # The list of definitions is pickled last, when pickling the payload has filled it.
        noting(file := io.BytesIO()).dump((payload, definitions))
    return file.getvalue()


def receive(sent: bytes) -> Any:
    """Unpickle what `send` made, and put its classes and functions back under their modules' names."""
    payload, definitions = pickle.loads(sent)
    for each in definitions:
        parts = each.__module__.split(".")
        for end in range(1, len(parts) + 1):
            module = sys.modules.setdefault(name := ".".join(parts[:end]), ModuleType(name))
        vars(module).setdefault(each.__qualname__, each)
    return payload
