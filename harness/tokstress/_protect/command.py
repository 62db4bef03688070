"""`tokstress protect` replaces itself with the program, which so keeps its streams, signals and status."""

import argparse
import os
import re
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from tokstress import _startup
from tokstress._protect.startup._tokstress_protect import VARIABLE, read_start, warn, ways_to_escape
from tokstress._startup.path._tokstress_startup.children import isolating_flag

HELP = "make every tokenizer of transformers in a program and its Python children thread-safe"
_STARTUP = str(Path(__file__).with_name("startup"))
_BAD_USAGE = 2


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tokstress protect", usage="%(prog)s -- COMMAND [ARG]...", description=HELP, allow_abbrev=False
    )
    add_command(parser)
    return run(parser.parse_args(arguments).command)


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND [ARG]...")


def run(words: list[str]) -> int:
    """Start the program in this process. This returns an exit status only if that fails."""
    command = words[1:] if words[:1] == ["--"] else words
    if not command or not command[0]:
        return _refuse("name a command, as in: tokstress protect -- python server.py")
    # What follows a space or an equals sign may be a secret.
    name, path = re.split(r"[\s=]", command[0])[0], shutil.which(command[0]) or command[0]
    if flag := isolating_flag(command) or isolating_flag(_interpreter_of(path)):
        return _refuse(
            f"cannot protect {name}: python {flag} shuts out our start-up code. "
            "Remove that option, or call tokstress.wrappers.protect() in the program"
        )
    for escape in ways_to_escape([path, *command[1:]]):
        warn(f"the command {escape}")
    # Python ignores these as it starts, and the program would inherit that.
    ignored = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        os.execvpe(command[0], command, {**os.environ, **_startup.environment(VARIABLE, "1", _STARTUP)})
    except OSError as error:
        for number, handler in ignored.items():
            signal.signal(number, handler)
        return _refuse(f"cannot run {name}: {error.strerror}")


def _interpreter_of(script: str) -> list[str]:
    """Return the Python and its arguments from the script's #! line."""
    first = read_start(script).partition("\n")[0]
    words = first[2:].split() if first.startswith("#!") else []
    while words and not os.path.basename(words[0]).startswith("python"):
        words.pop(0)
    return words


def _refuse(reason: str) -> int:
    print(f"tokstress: {reason}", file=sys.stderr)
    return _BAD_USAGE
