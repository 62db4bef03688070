"""Python imports this as it starts. It starts the watching, and then the `sitecustomize` that it hides."""

import os
import sys


def _run_the_hidden_one() -> None:
    ours, path = sys.modules.pop("sitecustomize"), sys.path[:]
    sys.path[:] = [each for each in path if each != os.path.dirname(__file__)]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.path.insert(0, os.path.dirname(__file__))
        sys.modules.setdefault("sitecustomize", ours)


__import__("_tokstress_watch").start()
_run_the_hidden_one()
