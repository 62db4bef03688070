"""The `tokstress` command of both distributions. The slim one has no harness, and so only `protect`."""

import sys
from importlib.util import find_spec

_SLIM = """usage: tokstress protect -- COMMAND [ARG]...

This is tokstress-slim, which has only that command. For watch, check and the others,
install the full tokstress: pip install path/to/clone"""


def main() -> int:
    arguments = sys.argv[1:]
    if arguments[:1] == ["protect"]:  # a server should not wait for the harness to load
        from tokstress._protect import command

        return command.main(arguments[1:])
    # An uninstall can leave an empty folder behind, which has no origin.
    if getattr(find_spec("tokstress._cli"), "origin", None):
        from tokstress import _cli

        return _cli.main(arguments)
    return _without_the_harness(arguments)


def _without_the_harness(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        from importlib import metadata

        print(f"tokstress-slim {metadata.version('tokstress-slim')}")
        return 0
    if arguments in (["--help"], ["-h"]):
        print(_SLIM)
        return 0
    print(_SLIM, file=sys.stderr)
    return 2


if __name__ == "__main__":
    raise SystemExit(main())
