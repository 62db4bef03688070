"""What a system call that the sandbox holds back would do outside its process, and who is behind it."""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress

from tokstress._tracing.sandbox import MAPPED_WRITE
from tokstress._tracing.seccomp import Request

_DESCRIPTOR_AT = {"mmap": 4, "ioctl": 0, "ftruncate": 0, "fallocate": 0}
_DESCRIPTOR_AT |= dict.fromkeys(("write", "writev", "pwrite64", "pwritev", "pwritev2"), 0)
_ON_A_PATH = re.compile(r"(open|creat|mkdir|rmdir|unlink|rename|truncate|f?chmod|f?chown|utimens)(at2?)?$")
_ON_A_SOCKET = re.compile(r"connect|bind|listen|accept4?|shutdown|(send|recv)(to|from|m?msg)")
_OWN_FILES = re.compile(
    r"/dev/(null|zero|nvidia.*|accel/.*|dri/.*|kfd)|anon_inode:\[eventfd\]|/proc/(self|\d+)/task/\d+/comm"
    r"|.*/tokstress-stacks-\w+|/dev/shm/__KMP_REGISTERED_LIB_\w+"  # the last is how OpenMP marks its process
)
_CURRENT_FOLDER = -100

_LIBRARIES = r"(transformers|sentence_transformers|tokenizers|sentencepiece|tiktoken|mistral_common|torch)"
_LOADERS = re.compile(
    rf".*/{_LIBRARIES}/.* (_?from_(pretrained|file|hf_hub)|load|pipeline|get_encoding|auto_conversion)"
    r"|.*/sentence_transformers/.* __init__"
    r"|.*/huggingface_hub/(file_download|_snapshot_download)\.py .*"
    r"|.*/huggingface_hub/hf_api\.py ((model|repo)_info|list_repo_\w+|(file|repo)_exists)"
)
_LOGGERS = re.compile(r".*/(loguru|structlog)/.*")
_HOOKS = re.compile(r".* __(del|getstate|setstate|reduce|reduce_ex|copy|deepcopy)__|.*/weakref\.py __call__")
_STDLIB = re.compile(r"<.*|.*/lib(64)?/python3[\w.]*/(?!(site|dist)-packages/).*")


def effect_of(request: Request, pid: int) -> str:
    """In words that follow "tried to"; empty if nothing outside the process could tell."""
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
        # SQLite opens its file like this in order to read. Any write that follows is held back in its turn.
        only_opens = flags & (os.O_ACCMODE | os.O_TRUNC) == os.O_RDWR and os.path.isfile(path)
        if only_opens or flags & os.O_TMPFILE == os.O_TMPFILE or _OWN_FILES.fullmatch(path):
            return ""
    if kind == "mkdir" and os.path.isdir(path):
        return ""
    verbs = {"open": "write to", "creat": "write to", "mkdir": "make", "rmdir": "remove", "unlink": "remove"}
    return f"{verbs.get(kind, 'change')} {path}"


def frames_in(dump: str) -> list[str]:
    """Each frame of what `faulthandler` wrote as "path function", innermost first."""
    return [" ".join(each) for each in re.findall(r'File "(.*)", line \S+ in (.*)', dump)]


def is_loading_or_logging(request: Request, frames: Sequence[str]) -> bool:
    """Python's own imports and logging need not come here. A logger may add to its log, but not rotate it."""
    is_append = request.name in ("write", "writev")
    return any(_LOADERS.fullmatch(each) or (is_append and _LOGGERS.fullmatch(each)) for each in frames)


def is_in_a_subjects_hook(frames: Sequence[str], plumbing: frozenset[str]) -> bool:
    """Whether the harness has set off a finaliser or a pickling hook that is not its own."""
    depth = max((n + 1 for n, each in enumerate(frames) if _HOOKS.fullmatch(each)), default=0)
    return any(
        not _STDLIB.fullmatch(each) and plumbing.isdisjoint(re.split(r"/|\.py ", each)[-4:-1])
        for each in frames[:depth]
    )
