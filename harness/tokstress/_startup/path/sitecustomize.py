"""Python imports this as it starts. It starts our tools, and then the `sitecustomize` that it hides."""

import os
import sys


def _run_the_hidden_one() -> None:
    ours, folder = sys.modules.pop("sitecustomize"), os.path.dirname(__file__)
    sys.path[:] = [each for each in sys.path if each != folder]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.path.insert(0, folder)
        sys.modules.setdefault("sitecustomize", ours)


try:
    __import__("_tokstress_startup").start()
finally:
    _run_the_hidden_one()
