"""These functions tell whose code a frame runs. That decides where calls pause, and what findings show."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from enum import Enum
from functools import cache
from types import CodeType, FrameType

from tokstress._core.calls import Place


class Owner(Enum):
    """The party that a source file belongs to."""

    WRAPPER = "anything written around the tokenizer: the user's code, or our own strategies"
    LIBRARY = "transformers, tokenizers and their like"
    OTHER = "the interpreter, the harness, and packages that hold no tokenizer state"


_STDLIB = sysconfig.get_path("stdlib") + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_FRAME = re.compile(r'\s+File "(.*)", line (\d+|\?+) in (.*)')
_SHIPPED_CURES = ("tokstress/wrappers/", "tokstress/offload/")
_INSPECTING_MODULES = tuple(f"tokstress/wrappers/{name}.py" for name in ("_copies", "_kinds"))
"""The modules of our wrappers that only inspect a subject, and so do not count as a wrapper's code."""
_LIBRARIES = {"transformers", "tokenizers", "sentencepiece", "sentence_transformers"}
_UNRELATED_PACKAGES = {
    *("<stdlib>", "<template>", "jinja2", "markupsafe", "numpy", "torch", "regex", "packaging", "tqdm"),
    *("huggingface_hub", "httpx", "httpcore", "requests", "urllib3", "filelock", "typing_extensions.py"),
    *("habana_frameworks", "cloudpickle", "psutil", "sympy", "coverage", "_distutils_hack", "joblib"),
    *("dask", "datasets", "dill", "distributed", "multiprocess", "ray"),
}


_FETCHERS = {"huggingface_hub", "hf_xet", "httpx", "httpx2", "requests", "urllib3", "habana_frameworks"}
_LOADERS = {*_LIBRARIES, "tiktoken", "mistral_common", "torch", "xgrammar"}
_LOADS = re.compile(
    r"_?(from_(pretrained|file|hf_hub|huggingface|model)|load|get_encoding|encoding_for_model)$"
)
_MODELS = re.compile(r"transformers/(models/\w+/modeling_|generation/utils)")


def shorten(path: str, roots: Iterable[str] = ()) -> str:
    """Return `path` relative to its import root, so that it reads the same on every machine."""
    if path.startswith("<"):
        return f"<stdlib>/{path}" if path.startswith("<frozen") else path
    path = os.path.abspath(path)
    if path.startswith(_PACKAGE):
        return "tokstress/" + path.removeprefix(_PACKAGE)
    if path.startswith(_STDLIB) and "-packages" + os.sep not in path:
        return "<stdlib>/" + path.removeprefix(_STDLIB)
    folders = [os.path.join(os.path.abspath(root), "") for root in (*roots, *sys.path)]
    inside = [path.removeprefix(folder) for folder in folders if path.startswith(folder)]
    return min(inside, key=len, default=os.path.basename(path))


@cache
def owner(short_path: str) -> Owner:
    """Return who owns a file, given its path as `shorten` returns it."""
    top = short_path.partition("/")[0]
    if top in _LIBRARIES:
        return Owner.LIBRARY
    is_shipped = short_path.startswith(_SHIPPED_CURES) and short_path not in _INSPECTING_MODULES
    if top in _UNRELATED_PACKAGES or (top == "tokstress" and not is_shipped):
        return Owner.OTHER
    return Owner.WRAPPER


@cache
def subject_file(path: str) -> str | None:
    """Return the short path of a source file if the file is part of the subject, and otherwise None."""
    short = shorten(path)
    return None if owner(short) is Owner.OTHER else short


def file_of(frame: FrameType) -> str | None:
    """Return the short path of the frame's source file if the frame runs the subject's code, or else None.

    Code from `<string>` may be a user's script, so it counts, unless it is module-level code such as our own
    bootstrap, or was generated for tokstress or for a named tuple.
    """
    code = frame.f_code
    if code.co_filename == "<string>" and (
        code.co_name == "<module>"
        or frame.f_globals.get("__name__", "").startswith(("tokstress.", "namedtuple_"))
    ):
        return None
    return subject_file(code.co_filename)


def is_loading(code: CodeType) -> bool:
    """Return whether this function's whole run counts as one step, inside which we never trace or pause.

    That holds for an import, a download, a device driver, a model's `forward` or `generate`, and a library
    that loads its own files.
    """
    return _is_loading(code.co_filename, code.co_name)


@cache
def _is_loading(path: str, function: str) -> bool:
    top = (short := shorten(path)).partition("/")[0]
    if function in ("forward", "generate") and _MODELS.match(short):
        return True
    is_import = path == "<frozen importlib._bootstrap>" and function == "_find_and_load"
    return is_import or top in _FETCHERS or (top in _LOADERS and bool(_LOADS.match(function)))


def is_wrapper_code(code: CodeType) -> bool:
    """Return whether the code belongs to a wrapper around a tokenizer, either the user's or one of ours."""
    short = subject_file(code.co_filename)
    return short is not None and owner(short) is Owner.WRAPPER


def runs_users_wrapper(frame: FrameType) -> bool:
    """Return whether the frame runs the user's own code, and neither a library's nor ours."""
    file = file_of(frame)
    return file is not None and is_wrapper_code(frame.f_code) and not file.startswith("tokstress/")


def in_wrapper(place: Place) -> bool:
    return owner(place.file) is Owner.WRAPPER


def in_users_wrapper(place: Place | None) -> bool:
    return place is not None and in_wrapper(place) and not place.is_ours


def read_stacks(dump: str, roots: Iterable[str], *, crashed: bool) -> tuple[tuple[Place, ...], ...]:
    """Parse what `faulthandler` wrote into one stack for each thread. A thread that crashed comes first."""
    stacks: list[list[Place]] = []
    current: list[Place] | None = None
    for line in dump.splitlines():
        if line.startswith(("Thread", "Current thread", "Stack")):
            stacks.append([])
            if line.startswith("Current"):
                current = stacks[-1]
        elif stacks and (frame := _FRAME.fullmatch(line)):
            number = int(frame[2]) if frame[2].isdigit() else 0
            stacks[-1].append(Place(shorten(frame[1], roots), number, frame[3]))
    if crashed:
        stacks.sort(key=lambda stack: stack is not current)
    return tuple(tuple(stack) for stack in stacks)
