"""Starts the tools inside a program. It uses the standard library alone: the program may lack tokstress.

A tool is a module with `start(after_import)` and `on_child(command, flag)`.
"""

from __future__ import annotations

import os

from . import children, imports

# In this order: `watch` must see the calls that `protect` lets through, and not those that it keeps waiting.
_TOOLS = {"TOKSTRESS_WATCH": "_tokstress_watch", "TOKSTRESS_PROTECT": "_tokstress_protect"}


def start() -> None:
    """A tool's variable turns it on. An empty value keeps it off, in this process and in its children."""
    for variable, name in _TOOLS.items():
        if os.environ.get(variable) and variable not in children.inherited:
            tool = __import__(name)
            tool.start(imports.after_import)
            children.follow(variable, tool.on_child)
