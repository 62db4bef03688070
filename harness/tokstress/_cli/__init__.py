"""This package is the `tokstress` command. Each module that has a `register` function is one subcommand."""

import argparse
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import metadata
from typing import Any, NoReturn

from tokstress._cli import bench, check, compare, gate, listing, protect, replay, report, watch
from tokstress._cli.options import BAD_USAGE, UNSURE, configure
from tokstress._core.errors import HarnessError, UsageError
from tokstress._views import terminal


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises `UsageError` in place of exiting, and accepts no abbreviations."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _Stopped(BaseException):
    """The command was stopped by SIGINT, SIGTERM or SIGHUP. The argument is the signal's number."""


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tokstress",
        description="Finds out whether tokenizers and logits processors survive threads, processes, asyncio "
        "and pickling.",
        epilog="Exit status: 0 passed, 1 a fault was found, 2 bad usage or input, 3 no pass was earned.",
    )
    parser.add_argument("--version", action="version", version=f"tokstress {metadata.version('tokstress')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (watch, protect, check, replay, compare, bench, gate, report, listing):
        command.register(commands)
    return parser


def _stop(number: int, _: object) -> None:
    raise _Stopped(number)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    stops = [signal.SIGINT, *filter(_is_default, (signal.SIGTERM, signal.SIGHUP))]
    handlers = {number: signal.signal(number, _stop) for number in stops}
    try:
        options = _parser().parse_args(arguments)
        configure(options)
        return int(options.run(options))
    except UsageError as error:
        print(terminal.printable(f"tokstress: {error}"), file=sys.stderr)
        return BAD_USAGE
    except _Stopped as stopped:
        print(f"tokstress: stopped by {signal.Signals(stopped.args[0]).name}", file=sys.stderr)
        return 128 + int(stopped.args[0])
    # The reader has closed the pipe, as `head` does. Keep the flush at exit from failing too.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        # Python's own status for this would be 1, which here means a fault in the subject.
        cause = str(error) if isinstance(error, HarnessError) else traceback.format_exc()
        print(terminal.printable(f"tokstress itself failed: {cause}"), file=sys.stderr)
        return UNSURE
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _is_default(number: int) -> bool:
    """Return whether the signal has its default action.

    One that is ignored, as under `nohup`, must stay so.
    """
    return signal.getsignal(number) == signal.SIG_DFL
