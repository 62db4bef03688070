"""This module works out what a system call would change outside its process, and whose code made the call.

The guard asks these questions about each system call that the sandbox holds back.
"""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress

from tokstress._tracing.sandbox import MAPPED_WRITE
from tokstress._tracing.seccomp import Request

_DESCRIPTOR_AT = {"mmap": 4, "ioctl": 0, "ftruncate": 0, "fallocate": 0}
"""For each system call that acts on a file descriptor, the position of that argument."""
_DESCRIPTOR_AT |= dict.fromkeys(("write", "writev", "pwrite64", "pwritev", "pwritev2"), 0)
_ON_A_PATH = re.compile(r"(open|creat|mkdir|rmdir|unlink|rename|truncate|f?chmod|f?chown|utimens)(at2?)?$")
_ON_A_SOCKET = re.compile(r"connect|bind|listen|accept4?|shutdown|(send|recv)(to|from|m?msg)")
_OWN_FILES = re.compile(
    r"/dev/(null|zero|nvidia.*|accel/.*|dri/.*|kfd)|anon_inode:\[eventfd\]|/proc/(self|\d+)/task/\d+/comm"
    r"|.*/tokstress-stacks-\w+|/dev/shm/__KMP_REGISTERED_LIB_\w+"  # OpenMP marks its process with the last.
)
"""The files that a process may write to without changing anybody else's data."""
_CURRENT_FOLDER = -100  # AT_FDCWD

_LIBRARIES = r"(transformers|sentence_transformers|tokenizers|sentencepiece|tiktoken|mistral_common|torch)"
_LOADERS = re.compile(
    rf".*/{_LIBRARIES}/.* (_?from_(pretrained|file|hf_hub)|load|pipeline|get_encoding|auto_conversion)"
    r"|.*/sentence_transformers/.* __init__"
    r"|.*/huggingface_hub/(file_download|_snapshot_download)\.py .*"
    r"|.*/huggingface_hub/hf_api\.py ((model|repo)_info|list_repo_\w+|(file|repo)_exists)"
)
_LOGGERS = re.compile(r".*/(loguru|structlog)/.*")
_FINALISERS_AND_PICKLING_HOOKS = re.compile(
    r".* __(del|getstate|setstate|reduce|reduce_ex|copy|deepcopy)__|.*/weakref\.py __call__"
)
_STDLIB = re.compile(r"<.*|.*/lib(64)?/python3[\w.]*/(?!(site|dist)-packages/).*")


def effect_of(request: Request, pid: int) -> str:
    """Describe what the system call would do outside the process, in words that can follow "tried to".

    The description is empty if the call would have no such effect.
    """
    name, arguments = request.name, request.arguments
    if name in ("kill", "tgkill"):
        number = _signed(arguments[1 if name == "kill" else 2])  # 0 only asks whether the process exists
        return "signal another process" if number and _signed(arguments[0]) != pid else ""
    if name in ("clone", "fork", "vfork", "execve", "execveat"):
        return "start a process"
    if _ON_A_SOCKET.fullmatch(name):
        return "use a socket"
    if name == MAPPED_WRITE:
        return "write to a file that is mapped into memory"
    with suppress(OSError):
        if name in _DESCRIPTOR_AT:
            return _on_a_descriptor(f"/proc/{request.thread}/fd/{_signed(arguments[_DESCRIPTOR_AT[name]])}")
        if kind := _ON_A_PATH.match(name):
            return _on_a_path(request, kind[1], is_relative_to_a_descriptor=bool(kind[2]))
    return f"make the system call {name}"


def _signed(argument: int) -> int:
    """Read a system call's argument as a signed 32-bit integer."""
    return (argument + (1 << 31)) % (1 << 32) - (1 << 31)


def _on_a_descriptor(link: str) -> str:
    target, about = os.readlink(link), os.stat(link)
    has_no_name = stat.S_ISREG(about.st_mode) and not about.st_nlink
    if has_no_name or _OWN_FILES.fullmatch(target):
        return ""
    if stat.S_ISSOCK(about.st_mode):
        return "use a socket"
    return "write to a pipe" if stat.S_ISFIFO(about.st_mode) else f"write to {target}"


def _on_a_path(request: Request, kind: str, *, is_relative_to_a_descriptor: bool) -> str:
    arguments = request.arguments if is_relative_to_a_descriptor else (_CURRENT_FOLDER, *request.arguments)
    folder = "cwd" if _signed(arguments[0]) == _CURRENT_FOLDER else f"fd/{_signed(arguments[0])}"
    with open(f"/proc/{request.thread}/mem", "rb", buffering=0) as memory:
        given = os.fsdecode(os.pread(memory.fileno(), 4096, arguments[1]).partition(b"\0")[0])
    path = os.path.join(os.readlink(f"/proc/{request.thread}/{folder}"), given)
    if kind == "open" and request.name != "openat2":
        flags = arguments[2]
        # SQLite opens its file for reading and writing even to read it. That is safe to allow, because any
        # write that follows is a system call of its own, and is held back too.
        only_opens = flags & (os.O_ACCMODE | os.O_TRUNC) == os.O_RDWR and os.path.isfile(path)
        if only_opens or flags & os.O_TMPFILE == os.O_TMPFILE or _OWN_FILES.fullmatch(path):
            return ""
    if kind == "mkdir" and os.path.isdir(path):
        return ""
    verbs = {"open": "write to", "creat": "write to", "mkdir": "make", "rmdir": "remove", "unlink": "remove"}
    return f"{verbs.get(kind, 'change')} {path}"


def frames_in(dump: str) -> list[str]:
    """Parse a stack that `faulthandler` wrote into one "path function" string a frame, innermost first."""
    return [" ".join(each) for each in re.findall(r'File "(.*)", line \S+ in (.*)', dump)]


def is_loading_or_logging(request: Request, frames: Sequence[str]) -> bool:
    """Return whether the system call comes from a library that is loading a model or appending to its log.

    A logger may not rotate its log. Imports and the standard `logging` module are let through elsewhere, by
    `sandbox`.
    """
    is_append = request.name in ("write", "writev")
    return any(_LOADERS.fullmatch(each) or (is_append and _LOGGERS.fullmatch(each)) for each in frames)


def is_in_a_subjects_hook(frames: Sequence[str], plumbing: frozenset[str]) -> bool:
    """Return whether this stack is inside a finaliser or a pickling hook that belongs to the subject.

    The harness sets such code off whenever it frees, copies or pickles a subject. `plumbing` names the
    packages that work for the harness.
    """
    depth = max(
        (n + 1 for n, each in enumerate(frames) if _FINALISERS_AND_PICKLING_HOOKS.fullmatch(each)), default=0
    )
    return any(
        not _STDLIB.fullmatch(each) and plumbing.isdisjoint(re.split(r"/|\.py ", each)[-4:-1])
        for each in frames[:depth]
    )
