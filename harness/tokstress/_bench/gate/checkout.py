"""A copy of a git revision. It only reads the repository: no index, worktree or ref of the user's changes."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tokstress._core.errors import UsageError

CODE = (".py", ".pyc", ".so", ".pyd")
_SUBMODULE = "160000 "


@dataclass(frozen=True)
class Checkout:
    top: Path
    """The user's working tree."""
    copy: Path
    commit: str
    ignored: tuple[Path, ...]
    """Files and folders of the working tree that git ignores."""


def check_out(revision: str, copy: Path) -> Checkout:
    if not shutil.which("git"):
        raise UsageError("--baseline-rev needs git, which is not on the PATH")
    top = Path(_git(Path.cwd(), "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
    try:
        commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except UsageError:
        raise UsageError(
            f"--baseline-rev: {top} has no commit {revision!r}; a shallow clone must fetch it first"
        ) from None
    _export(top, commit, copy)
    ignored = _listed(top, "ls-files", "--others", "--exclude-standard", "--ignored", "--directory")
    untracked = _listed(top, "ls-files", "--others", "--exclude-standard")
    # No revision holds a downloaded model or a generated file, so both sides share the working tree's.
    for name in (*ignored, *(each for each in untracked if not each.endswith(CODE))):
        link = copy / name
        if "__pycache__" not in link.parts and not os.path.lexists(link) and _can_hold(link, copy):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(top / name)
    return Checkout(top, copy, commit, tuple(top / name for name in ignored))


def _can_hold(link: Path, copy: Path) -> bool:
    """Whether the link can be made. No folder above it may be a link, which could lead out of the copy."""
    folders = [each for each in link.parents if each.is_relative_to(copy)]
    return not any(each.is_symlink() or each.is_file() for each in folders)


def _export(repository: Path, commit: str, copy: Path) -> None:
    # Not `git archive`, which leaves out whatever is marked export-ignore.
    copy.mkdir(parents=True, exist_ok=True)
    index = copy.with_name(f".{copy.name}.index")
    own = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false")
    _git(repository, *own, "read-tree", "--no-recurse-submodules", commit, index=index)
    _git(repository, *own, "checkout-index", "--all", f"--prefix={copy}/", index=index)
    index.unlink()
    for entry in _listed(repository, "ls-tree", "-r", commit):
        about, _, name = entry.partition("\t")
        if about.startswith(_SUBMODULE) and (repository / name / ".git").exists():
            _export(repository / name, about.split()[2], copy / name)


def _listed(repository: Path, command: str, *arguments: str) -> list[str]:
    return _git(repository, command, "-z", *arguments).split("\0")[:-1]


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    # In a git hook these name the user's own repository and index, which a submodule must not inherit.
    environment = {
        k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
    environment |= {"GIT_INDEX_FILE": str(index)} if index else {}
    line = ["git", "-c", f"core.hooksPath={os.devnull}", *arguments]
    done = subprocess.run(
        line, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if done.returncode:
        raise UsageError(f"--baseline-rev: git in {folder}: {' '.join(os.fsdecode(done.stderr).split())}")
    return os.fsdecode(done.stdout)
