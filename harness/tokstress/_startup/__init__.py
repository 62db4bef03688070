"""How `watch` and `protect` get into every Python of a program that is left as it is.

`path/` goes first on `PYTHONPATH`, so that Python imports its `sitecustomize` as it starts. That starts each
tool whose variable is set. Where tokstress is installed, `tokstress_startup.pth` puts the folder back on the
import path of a Python whose `PYTHONPATH` was replaced.
"""

import os
from pathlib import Path

from tokstress._startup.path._tokstress_startup.children import FOLDERS, in_front

PATH = str(Path(__file__).with_name("path"))


def environment(variable: str, value: str, folder: str) -> dict[str, str]:
    """What to add to our own environment, so that a child also starts the tool that lies in `folder`."""
    folders = in_front(os.pathsep.join([PATH, folder]), os.environ.get(FOLDERS, ""))
    return {
        variable: value,
        FOLDERS: folders,
        "PYTHONPATH": in_front(folders, os.environ.get("PYTHONPATH", "")),
    }
