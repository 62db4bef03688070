"""Another virtual environment, made without a download."""

import sysconfig
import venv
from pathlib import Path

STARTUP_FILE = Path(__file__).parents[2] / "harness/tokstress/_startup/tokstress_startup.pth"


def without_tokstress(folder, *, start_up_file=False):
    """Returns its Python. It has all our packages but tokstress, of which it may get the start-up file."""
    venv.create(folder, symlinks=True)
    [packages] = Path(folder).glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if "tokstress" not in each.name and each.name != "__pycache__":
            (packages / each.name).symlink_to(each)
    if start_up_file:
        (packages / STARTUP_FILE.name).write_text(STARTUP_FILE.read_text())
    return str(Path(folder, "bin/python").absolute())
