"""Points imports at an old revision's copy, and afterwards makes sure that they went there.

A baseline that quietly ran today's code would agree with the candidate in everything.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tokstress._bench.gate.checkout import Checkout
from tokstress._core.errors import UsageError
from tokstress._core.subject import STRATEGIES, Recipe
from tokstress._processes.environments import OURS, PACKAGE, Interpreter

_LAYOUTS = ("", "src", "lib", "python")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SUBJECTS = ("wrappers", "offload")
"""The parts of tokstress that are under test when the project is tokstress itself."""
_CURE = "install that revision in an environment of its own, and name it with --baseline-python"


def importable(checkout: Checkout) -> dict[str, Path]:
    """The top-level modules that the copy's projects could offer, by the usual layouts."""
    here = checkout.copy / Path.cwd().resolve().relative_to(checkout.top)
    projects = [here, checkout.copy]
    projects += [
        Path(folder) for folder, _, files in os.walk(checkout.copy) if set(files) & set(_PROJECT_FILES)
    ]
    found: dict[str, Path] = {}
    for folder in (project / layout for project in projects for layout in _LAYOUTS):
        for each in sorted(folder.iterdir()) if folder.is_dir() else ():
            name = each.name.removesuffix(".py")
            if name.isidentifier() and _is_old_code(each, checkout):
                found.setdefault(name, each)
    return found


def _is_old_code(path: Path, checkout: Checkout) -> bool:
    if not path.exists() or not path.resolve().is_relative_to(checkout.copy):
        return False
    return any(path.rglob("*.py")) if path.is_dir() else path.suffix == ".py"


@dataclass(frozen=True)
class Revision:
    checkout: Checkout
    interpreter: Interpreter
    modules: Mapping[str, Path]
    """What `importable` returned."""

    def old(self, path: str) -> str:
        """The same path in the old revision's copy. A path outside the project is returned as it is."""
        if not self._is_todays(path):
            return path
        return str(self.checkout.copy / Path(path).resolve().relative_to(self.checkout.top))

    def _is_todays(self, path: str) -> bool:
        real = Path(path).resolve()
        # An environment may lie inside the working tree.
        installed = real.is_relative_to(Path(self.interpreter.stdlib).resolve()) or any(
            part in ("site-packages", "dist-packages") for part in real.parts
        )
        return real.is_relative_to(self.checkout.top) and not installed

    def _installed(self) -> set[str]:
        """Top-level modules that were installed from the working tree, as copies or by an import hook."""
        projects = self.interpreter.projects.items()
        return {name for source, names in projects if self._is_todays(source) for name in names} - set(OURS)

    def recipe(self, recipe: Recipe) -> Recipe:
        def moved(spec: str) -> str:
            # A path below the current folder needs nothing: the baseline runs in that folder's copy.
            home, colon, name = spec.rpartition(":") if ".py:" in spec else (spec, "", "")
            path = os.path.expanduser(home)
            if os.path.exists(path) and (os.path.isabs(path) or os.pardir in Path(path).parts):
                return self.old(os.path.abspath(path)) + colon + name
            return spec

        roots = tuple(map(self.old, recipe.roots))
        return replace(recipe, target=moved(recipe.target), strategy=moved(recipe.strategy), roots=roots)

    def path(self, front: Path, recipe: Recipe) -> list[str]:
        """The import path, with the project's old modules first, however today's were installed."""
        wanted, first = self._installed() | {home.partition(".")[0] for home in _named_modules(recipe)}, []
        for name, origin in sorted(self.interpreter.origins.items()):
            todays = origin is not None and self._is_todays(origin)
            if name in OURS or not (todays or name in wanted):
                continue
            # Today's may be an installed or built copy, or may have moved since.
            same = Path(self.old(origin)) if origin and todays else None
            place = same if same and _is_old_code(same, self.checkout) else self.modules.get(name)
            if place and place.name.removesuffix(".py") == name:
                first.append(str(place.parent))
            elif place:  # the build gives its folder another name
                (front / (f"{name}.py" if place.is_file() else name)).symlink_to(place)
        return list(dict.fromkeys([*first, *map(self.old, self.interpreter.path)]))

    def own_subjects(self) -> dict[str, Path]:
        olds = {name: Path(self.old(str(PACKAGE / name))) for name in _SUBJECTS}
        return {name: path for name, path in olds.items() if path.is_dir()}

    def verify(self, recipe: Recipe, loaded: Mapping[str, str]) -> list[str]:
        """Raise unless the subject's modules, as `loaded` lists them, are the old ones. Returns notes."""
        copy, installed = self.checkout.copy, self._installed()
        theirs = {name: Path(file).resolve() for name, file in loaded.items() if os.path.isabs(file)}
        old = {name for name, file in theirs.items() if file.is_relative_to(copy)}
        shared = []
        for name, file in theirs.items():
            top = name.partition(".")[0]
            # The file of requests is today's on purpose, so that both sides do the same work.
            if name in old or top in OURS or file == Path(recipe.requests).resolve():
                continue
            if self._is_todays(str(file)) and self._is_generated(file) and name not in _named_modules(recipe):
                shared.append(name)
            elif (
                self._is_todays(str(file))
                or top in installed
                or (name in _named_modules(recipe) and top in self.modules)
            ):
                raise UsageError(f"it imports {name} from {file}, which is today's code; {_CURE}")
        notes = []
        if shared:
            more = f" and {len(shared) - 1} more" if len(shared) > 1 else ""
            notes.append(
                f"git does not hold {min(shared)}{more}, so the baseline shares it with the candidate"
            )
        if not old and (recipe.source in ("file", "module")):
            raise UsageError(f"none of {recipe.target} comes from {self.checkout.top}; {_CURE}")
        if not old and not recipe.roots:
            notes.append(f"{recipe} uses nothing of this repository, so the baseline is the same code")
        return notes

    def _is_generated(self, file: Path) -> bool:
        """Whether git ignores this source file, as it does a version file. A compiled module never counts."""
        return file.suffix == ".py" and any(file.is_relative_to(each) for each in self.checkout.ignored)


def _named_modules(recipe: Recipe) -> Iterator[str]:
    """The modules that the recipe names."""
    specs = [recipe.target] if recipe.source == "module" else []
    if recipe.strategy not in STRATEGIES:
        specs.append(recipe.strategy)
    return (home for spec in specs if not (home := spec.rpartition(":")[0]).endswith(".py"))
