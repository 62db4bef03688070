"""Runs code when a module has been imported, so that a tool imports nothing that the program does not."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_waiting: list[tuple[Callable[[str], bool], Callable[[Any], None]]] = []


def after_import(is_wanted: Callable[[str], bool], action: Callable[[Any], None]) -> None:
    """Call `action` with each module whose name is wanted: now if it is loaded, and else when it is."""
    if not _waiting:
        sys.meta_path.insert(0, _Finder())
    _waiting.append((is_wanted, action))
    for name, module in list(sys.modules.items()):
        if module is not None and is_wanted(name):
            action(module)


class _Finder:
    """Asks the other finders for a wanted module, and adds our actions to its loader."""

    def find_spec(self, name: str, *where: Any, **options: Any) -> Any:
        actions = [action for is_wanted, action in _waiting if is_wanted(name)]
        if not actions:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (each.find_spec(name, *where, **options) for each in later if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, found), None)
        if run := spec and getattr(spec.loader, "exec_module", None):

            def run_and_act(module: Any) -> None:
                run(module)
                if module.__name__ == name:  # one loader may serve many modules
                    for action in actions:
                        action(module)

            spec.loader.exec_module = run_and_act
        return spec
