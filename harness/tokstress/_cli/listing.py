"""The `tokstress list` command prints the scenarios, strategies, transports and built-in targets."""

import argparse
import textwrap

from tokstress._cli.options import PASSED, Commands
from tokstress._core.subject import BUILTINS, STRATEGIES
from tokstress._run import discovery
from tokstress._transports import registry
from tokstress._transports.multiprocess import START_METHODS
from tokstress._views import terminal


def register(commands: Commands) -> None:
    command = commands.add_parser("list", help="show scenarios, strategies, transports and built-in targets")
    command.set_defaults(run=_list)


def _list(_: argparse.Namespace) -> int:
    lines = ["Scenarios", ""]
    for each in discovery.installed():
        title = f"{each.id} (opt-in)" if each.opt_in else each.id
        lines += [title, textwrap.indent(each.description, "    "), ""]
    lines += ["Strategies", "", *(f"{name:<20}{what}" for name, what in STRATEGIES.items()), ""]
    channels = {registry.channel(name): registry.named(name).description for name in registry.every()}
    lines += ["Transports", "", *(f"{name:<20}{what}" for name, what in channels.items())]
    lines += [
        f"Narrow one as in pickle:4 or queue:spawn, or name a start method: {', '.join(START_METHODS)}.",
        "",
    ]
    lines += ["Built-in targets", "", *(f"builtin:{name:<12}{what}" for name, what in BUILTINS.items())]
    print(terminal.printable("\n".join(lines)))
    return PASSED
