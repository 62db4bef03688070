"""Chooses the files of the slim distribution from the source of the full one."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PARTS = (
    "__init__.py",
    "__main__.py",
    "py.typed",
    "_protect",
    "_signatures.py",
    "_startup",
    "offload",
    "wrappers",
)
STARTUP_FILE = "tokstress_startup.pth"


class ChooseFiles(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            raise ValueError("tokstress-slim cannot be installed editable: pip install -e the clone's root")
        root = Path(self.root)
        # An sdist carries its own copy. In a clone, the package is beside this folder.
        package = root / "tokstress" if (root / "PKG-INFO").exists() else root.parent / "harness/tokstress"
        for part in (package / name for name in PARTS):
            if not part.exists():
                raise FileNotFoundError(f"{part} is missing: build tokstress-slim from a whole clone")
            for path in [part] if part.is_file() else part.rglob("*"):
                if path.is_file() and "__pycache__" not in path.parts:
                    name = f"tokstress/{path.relative_to(package).as_posix()}"
                    is_at_the_top = path.name == STARTUP_FILE and self.target_name == "wheel"
                    build_data["force_include"][str(path)] = STARTUP_FILE if is_at_the_top else name
