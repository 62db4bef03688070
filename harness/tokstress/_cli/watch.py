"""The `tokstress watch` command runs a program, and reports the races on its tokenizers."""

import argparse
import sys
from contextlib import closing, redirect_stdout, suppress

from tokstress._cli.console import say
from tokstress._cli.options import Commands, add_run, add_verbose, outputs_from, status_of
from tokstress._core.errors import UsageError
from tokstress._options import OF_A_WATCH, OUTPUTS
from tokstress._views import summary
from tokstress._watch import program
from tokstress._watch.session import Session
from tokstress._watch.verdict import Judge


def register(commands: Commands) -> None:
    command = commands.add_parser("watch", help="find races on tokenizers in a program, as it runs")
    command.set_defaults(run=_watch)
    add_run(command, *OF_A_WATCH, *OUTPUTS, takes_target=False)
    add_verbose(command)
    command.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND [ARG]...")


def _watch(options: argparse.Namespace) -> int:
    command = options.command
    if command[:1] == ["--"]:
        command = command[1:]
    if not command:
        raise UsageError("name a command, as in: tokstress watch -- python batch_job.py")
    outputs, announced = outputs_from(options), set[str]()
    with closing(Session(passive=bool(options.passive), keep_text=bool(options.keep_text))) as session:
        judge = Judge(session, command, options.configuration)
        # A passing report from an earlier run must not outlive a run that is killed.
        outputs.write([judge.report()], last=False)

        def tick() -> None:
            session.strays.look()
            if session.collect():
                report = judge.report()
                # A full disk or a closed pipe must not end us while the program runs.
                with suppress(UsageError, OSError):
                    outputs.write([report], last=False)
                for each in (each for each in report.findings if each.id not in announced):
                    announced.add(each.id)
                    words = f"found {each.id}, {each.cause}; the report follows when the program ends"
                    with suppress(OSError):
                        _say(f"tokstress: {words}")

        failure = program.run(command, session.environment, tick)
        session.strays.look()
        session.collect()
        report = judge.report(failure)
    try:
        [report] = outputs.write([report])
    finally:
        _say("\n" + summary.whole(report, verbose=options.verbose))
    return status_of([report])


def _say(words: str) -> None:
    with redirect_stdout(sys.stderr):  # Standard output belongs to the watched program.
        say(words)
