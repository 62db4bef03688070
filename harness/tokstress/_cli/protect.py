"""This module lists `tokstress protect` among the commands.

`tokstress.__main__` normally runs that command directly, to avoid importing the rest of the harness.
"""

from tokstress._cli.options import Commands
from tokstress._protect.command import HELP, add_command, run


def register(commands: Commands) -> None:
    command = commands.add_parser("protect", help=HELP)
    command.set_defaults(run=lambda options: run(options.command))
    add_command(command)
