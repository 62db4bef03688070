"""`tokstress compare`."""

import argparse

from tokstress._bench import comparison
from tokstress._cli.console import Progress, say
from tokstress._cli.options import PASSED, UNSURE, Commands, add_run, outputs_from, recipe_from, settings_from
from tokstress._core.errors import Inconclusive
from tokstress._options import OF_A_CHECK
from tokstress._processes.server import Server
from tokstress._run import discovery
from tokstress._views.comparison import of_strategies


def register(commands: Commands) -> None:
    command = commands.add_parser("compare", help="check and time wrapper strategies, and recommend one")
    command.set_defaults(run=_compare)
    add_run(command, *OF_A_CHECK)


def _compare(options: argparse.Namespace) -> int:
    settings = settings_from(options)
    names = comparison.strategies(options.given.get("strategies", ()))
    recipes = [recipe_from(options, options.target, name) for name in names]
    scenarios = discovery.select(options.scenarios or ())
    outputs = outputs_from(options)
    progress = Progress()
    try:
        with Server() as server:
            report = comparison.compare(server, recipes, scenarios, settings, progress.show, progress.tick)
    except Inconclusive as error:
        say(f"No comparison was made: {error}")
        return UNSURE
    finally:
        progress.clear()
    outputs.write([report])
    say(of_strategies(report))
    return PASSED
