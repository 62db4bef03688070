"""Sends code that no other process can import: what a script or a test file defines for itself.

A real worker has such classes because it runs the same script. Ours does not run it, so they are sent by
value and put back under their names. Without that, pickle would refuse them here and nowhere else.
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
    """The folder from which this module can be imported; None for a script, or a made-up name."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if name == "__main__" or not file:
        return None
    root = os.path.abspath(file)
    for _ in range(name.count(".") + 1 + file.endswith("__init__.py")):
        root = os.path.dirname(root)
    return str(root) if PathFinder.find_spec(name.partition(".")[0], [root]) else None


def own_modules(*names: str) -> set[str]:
    """Those of these modules that have a file and still cannot be imported; and the script."""
    with_files = (name for name in names if getattr(sys.modules.get(name), "__file__", None))
    return {"__main__", *(name for name in with_files if import_root(name) is None)}


def is_defined_in(value: Any, modules: Collection[str]) -> bool:
    if not issubclass(type(value), type | FunctionType) or value.__module__ not in modules:
        return False
    return getattr(sys.modules[value.__module__], value.__qualname__, None) is value


def send(payload: Any, modules: Collection[str]) -> bytes:
    import cloudpickle

    definitions: list[Any] = []

    def reducer_override(self: Any, value: Any) -> Any:
        definitions.extend([value] * is_defined_in(value, modules))
        return cloudpickle.Pickler.reducer_override(self, value)

    with ExitStack() as stack:
        for name in set(modules) - {"__main__"} - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        noting = type("Noting", (cloudpickle.Pickler,), {"reducer_override": reducer_override})
        # The list is dumped last, when it is whole.
        noting(file := io.BytesIO()).dump((payload, definitions))
    return file.getvalue()


def receive(sent: bytes) -> Any:
    payload, definitions = pickle.loads(sent)
    for each in definitions:
        parts = each.__module__.split(".")
        for end in range(1, len(parts) + 1):
            module = sys.modules.setdefault(name := ".".join(parts[:end]), ModuleType(name))
        vars(module).setdefault(each.__qualname__, each)
    return payload
