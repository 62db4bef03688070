"""Whose code is this? Decides where the explorer pauses and which lines a finding points at."""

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
    WRAPPER = "anything written around the tokenizer: the user's code, or our own strategies"
    LIBRARY = "transformers, tokenizers and their like"
    OTHER = "the interpreter, the harness, and packages that hold no tokenizer state"


_STDLIB = sysconfig.get_path("stdlib") + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_FRAME = re.compile(r'\s+File "(.*)", line (\d+|\?+) in (.*)')
_SHIPPED = ("tokstress/wrappers/", "tokstress/offload/")
_PLUMBING = tuple(f"tokstress/wrappers/{name}.py" for name in ("_copies", "_kinds"))
"""These only look at a subject."""
_LIBRARIES = {"transformers", "tokenizers", "sentencepiece", "sentence_transformers"}
_BYSTANDERS = {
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
    """`path` relative to its import root, so that it reads the same on every machine."""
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
    top = short_path.partition("/")[0]
    if top in _LIBRARIES:
        return Owner.LIBRARY
    is_shipped = short_path.startswith(_SHIPPED) and short_path not in _PLUMBING
    if top in _BYSTANDERS or (top == "tokstress" and not is_shipped):
        return Owner.OTHER
    return Owner.WRAPPER


@cache
def subject_file(path: str) -> str | None:
    """The short path of a file that is part of the subject, else None."""
    short = shorten(path)
    return None if owner(short) is Owner.OTHER else short


def file_of(frame: FrameType) -> str | None:
    """As `subject_file`. Code with no file may be a user's script, or what started us, or generated."""
    code = frame.f_code
    if code.co_filename == "<string>" and (
        code.co_name == "<module>"
        or frame.f_globals.get("__name__", "").startswith(("tokstress.", "namedtuple_"))
    ):
        return None
    return subject_file(code.co_filename)


def is_loading(code: CodeType) -> bool:
    """An import, a download, a driver, a model's own work, or a library that reads its own files.

    All beneath it is one step.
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
    short = subject_file(code.co_filename)
    return short is not None and owner(short) is Owner.WRAPPER


def runs_users_wrapper(frame: FrameType) -> bool:
    file = file_of(frame)
    return file is not None and is_wrapper_code(frame.f_code) and not file.startswith("tokstress/")


def in_wrapper(place: Place) -> bool:
    return owner(place.file) is Owner.WRAPPER


def in_users_wrapper(place: Place | None) -> bool:
    return place is not None and in_wrapper(place) and not place.is_ours


def read_stacks(dump: str, roots: Iterable[str], *, crashed: bool) -> tuple[tuple[Place, ...], ...]:
    """What `faulthandler` wrote. A thread that crashed comes first."""
    stacks: list[list[Place]] = []
    current: list[Place] | None = None
    for line in dump.splitlines():
        if line.startswith(("Thread", "Current thread", "Stack")):
            stacks.append([])
            current = stacks[-1] if line.startswith("Current") else current
        elif stacks and (frame := _FRAME.fullmatch(line)):
            number = int(frame[2]) if frame[2].isdigit() else 0
            stacks[-1].append(Place(shorten(frame[1], roots), number, frame[3]))
    if crashed:
        stacks.sort(key=lambda stack: stack is not current)
    return tuple(tuple(stack) for stack in stacks)
