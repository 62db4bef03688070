"""The slim distribution installs outside the checkout, and works there. Nothing is downloaded."""

import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
USES_IT = """
import tokstress, transformers
from tokenizers import Tokenizer, models
from tokstress.wrappers._protect import is_on
backend = Tokenizer(models.WordLevel({"?": 0, "a": 1}, "?"))
raw = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
print(is_on(), tokstress.wrappers.make_thread_safe(raw).encode("a"), "site-packages" in tokstress.__file__)
"""


def run(*line, **options):
    return subprocess.run([*map(str, line)], capture_output=True, text=True, timeout=300, **options)


def build(folder, target, into):
    done = run(
        sys.executable, "-m", "hatchling", "build", "-t", target, "-d", Path(into).absolute(), cwd=folder
    )
    assert done.returncode == 0, done.stderr
    [built] = Path(into).absolute().iterdir()
    return built


def wheel_from_its_sdist():
    shutil.unpack_archive(build(ROOT / "slim", "sdist", "sdist"), "unpacked", filter="data")
    [folder] = Path("unpacked").iterdir()
    return build(folder, "wheel", "wheel")


def git_url():
    for part in ("slim", "harness"):
        shutil.copytree(ROOT / part, f"clone/{part}", ignore=shutil.ignore_patterns("__pycache__"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for line in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run("git", *line, cwd="clone", check=True)
    return f"git+{Path('clone').absolute().as_uri()}#subdirectory=slim"


@pytest.fixture
def pip():
    """Installs into `./other`, an environment that has transformers and no tokstress."""
    pytest.importorskip("hatchling")
    pytest.importorskip("pip")
    python = runpy.run_path(str(ROOT / "tests/subjects/environments.py"))["without_tokstress"]("other")

    def pip(source):
        done = run(
            python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-compile", source
        )
        assert done.returncode == 0, done.stderr

    return pip


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(lambda: ROOT / "slim", id="folder", marks=pytest.mark.full),
        pytest.param(lambda: build(ROOT / "slim", "wheel", "wheel"), id="wheel", marks=pytest.mark.full),
        pytest.param(wheel_from_its_sdist, id="sdist"),
        pytest.param(git_url, id="git", marks=pytest.mark.full),
    ],
)
def test_it_installs_and_protects_a_program(pip, source):
    pip(source())
    done = run("other/bin/tokstress", "protect", "--", "other/bin/python", "-c", USES_IT)
    assert done.stdout == "True [1] True\n", done.stderr
    other = run("other/bin/tokstress", "watch", "--", "true")
    assert (other.returncode, "install the full tokstress" in other.stderr) == (2, True)
    assert "install the full tokstress" in run("other/bin/python", "-c", "from tokstress import check").stderr
    assert run("other/bin/tokstress", "--version").stdout.startswith("tokstress-slim ")


def test_its_files_are_some_of_the_full_ones_and_import_no_others():
    pytest.importorskip("hatchling")
    with (
        zipfile.ZipFile(build(ROOT / "slim", "wheel", "slim")) as slim,
        zipfile.ZipFile(build(ROOT, "wheel", "full")) as full,
    ):
        names = [each for each in slim.namelist() if ".dist-info/" not in each]
        assert [each for each in names if slim.read(each) != full.read(each)] == []
    assert {"tokstress_startup.pth", "tokstress/offload/__init__.py"} <= set(names)
    parts = {Path(each).parts[1].removesuffix(".py") for each in names if each.startswith("tokstress/")}
    imported = runpy.run_path(str(ROOT / "tests/harness/test_layers.py"))["imported"]
    for folder in ("wrappers", "offload", "_protect", "_startup", "_signatures.py"):
        assert {each[0] for each in imported(ROOT / "harness/tokstress" / folder)} <= parts


def test_it_needs_only_transformers_and_agrees_with_the_full_one():
    slim, full = (tomllib.loads((e / "pyproject.toml").read_text())["project"] for e in (ROOT / "slim", ROOT))
    assert slim["dependencies"] == [each for each in full["dependencies"] if each.startswith("transformers")]
    extras = {name: full["optional-dependencies"][name] for name in ("fast", "torch", "guided")}
    assert slim["optional-dependencies"] == extras
    for key in ("version", "requires-python", "scripts"):
        assert slim[key] == full[key]
    assert (ROOT / "slim/LICENSE").read_text() == (ROOT / "LICENSE").read_text()


@pytest.mark.full
@pytest.mark.parametrize("order", [("slim", "."), (".", "slim")])
def test_beside_the_full_one_every_command_works(pip, order):
    for folder in order:
        pip(ROOT / folder)
    assert "race.truncation" in run("other/bin/tokstress", "list").stdout
    done = run("other/bin/tokstress", "protect", "--", "other/bin/python", "-c", USES_IT)
    assert done.stdout == "True [1] True\n", done.stderr
