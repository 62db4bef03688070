"""`tokstress protect`, in the list of commands. `tokstress.__main__` reaches it without loading the rest."""

from tokstress._cli.options import Commands
from tokstress._protect.command import HELP, add_command, run


def register(commands: Commands) -> None:
    command = commands.add_parser("protect", help=HELP)
    command.set_defaults(run=lambda options: run(options.command))
    add_command(command)
