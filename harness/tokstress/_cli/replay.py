"""The `tokstress replay` command runs a stored report's findings again, and can write one as a script."""

import argparse
import os
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from tokstress._cli.options import (
    FAILED,
    PASSED,
    UNSURE,
    Commands,
    add_options,
    settings_from,
)
from tokstress._core.errors import Inconclusive, UsageError
from tokstress._core.report import Finding, Report
from tokstress._core.settings import Settings
from tokstress._core.subject import DEFAULT_TARGET
from tokstress._core.wording import count
from tokstress._options import SUPERVISION
from tokstress._processes.lab import Lab
from tokstress._processes.server import Server
from tokstress._run import replay
from tokstress._run.reports import storage
from tokstress._run.reproducer import script
from tokstress._run.session import references_for
from tokstress._run.targets import recipe_for
from tokstress._views import terminal

_SCRIPT_STARTUP_SECONDS = 20
"""The time that a script's new interpreter gets for its imports, on top of the timeout for a call."""


def register(commands: Commands) -> None:
    command = commands.add_parser(
        "replay", help="run a report's findings again; this runs the subject's code"
    )
    command.set_defaults(run=_replay)
    add = command.add_argument
    add("report", metavar="REPORT")
    add("finding", nargs="?", metavar="FINDING_ID", help="default: one of each cause")
    add("--strategy", metavar="NAME", help="try the finding under another strategy")
    add("--times", type=int, metavar="N", help="default: once, or 10 if it depends on timing")
    add("--script", metavar="FILE", help="also write a Python file that shows it without tokstress")
    add_options(command, *SUPERVISION)


def _replay(options: argparse.Namespace) -> int:
    settings = settings_from(options)
    if options.times is not None and options.times < 1:
        raise UsageError(f"--times must be at least 1; got {options.times}")
    reports = storage.load_all(options.report)
    if reports[0].subject.source == "command":
        raise UsageError("these findings were seen in a running program; run tokstress watch on it again")
    chosen = replay.choose_among(reports, options.finding)
    if not chosen:
        print(terminal.printable(f"{options.report} has no findings, so nothing was replayed."))
        return UNSURE
    if options.script:
        chosen = [_choose_for_script(chosen, options)]
    statuses = [
        status for report, found in chosen for status in _replay_findings(report, found, options, settings)
    ]
    return FAILED if FAILED in statuses else max(statuses)


def _replay_findings(
    report: Report, chosen: list[Finding], options: argparse.Namespace, settings: Settings
) -> list[int]:
    """Replay the chosen findings of one report, print each result, and return an exit status for each."""
    recipe = replace(report.subject, trust_remote_code=options.trust_remote_code)
    if options.strategy is not None:
        recipe = replace(recipe, strategy=recipe_for(DEFAULT_TARGET, options.strategy).strategy)
    statuses = []
    with (
        Server() as server,
        closing(Lab(server, recipe, timeout=settings.timeout, max_memory=settings.max_memory)) as lab,
    ):
        references = references_for(lab)
        for finding in chosen:
            try:
                again = replay.replay(references, finding, options.times)
            except Inconclusive as error:
                print(terminal.printable(f"{finding.id} could not be replayed: {error}"))
                statuses.append(UNSURE)
                continue
            statuses.append(FAILED if again.shown or again.moved else PASSED)
            runs = f"{again.shown} of {count(again.runs, 'run')}"
            if again.shown:
                line = f"{finding.id} showed again in {runs}: {again.summary}."
            elif again.moved:
                line = f"{finding.id} showed again, but at another line."
            else:
                line = f"{finding.id} did not show again ({runs}) on {recipe}."
            if statuses[-1] == FAILED:
                print(
                    terminal.block(replace(report, subject=recipe), "replay", again.moved or finding) + "\n"
                )
            print(terminal.printable(line), flush=True)
            if options.script:
                _write_script(options.script, again.moved or finding, lab, showed=statuses[-1] == FAILED)
    return statuses


def _choose_for_script(
    chosen: list[tuple[Report, list[Finding]]], options: argparse.Namespace
) -> tuple[Report, list[Finding]]:
    """Return the first chosen finding that can be written as a script, with its report.

    The same finding id may occur in several scenarios, and only some of those may allow a script.
    """
    if os.path.realpath(options.script) == os.path.realpath(options.report):
        raise UsageError(f"--script {options.script} would overwrite the report")
    with suppress(OSError):
        if not Path(options.script).read_bytes().startswith(script.FIRST_WORDS):
            raise UsageError(f"{options.script} exists, and is not such a script; name another file")
    storage.require_writable(options.script)
    found = [
        (report, each)
        for report, wanted in chosen
        for result in report.results
        for each in result.evidence
        if each.id in {one.id for one in wanted}
    ]
    report, finding = next(
        (each for each in found if script.can_be_written(each[1], each[0].subject)), found[0]
    )
    # If no script can be written, this raises now, and not after the replay.
    script.text_of(finding, report.subject, forks=True, timeout=0)
    return report, [finding]


def _write_script(path: str, finding: Finding, lab: Lab, *, showed: bool) -> None:
    """Write the finding as a script. If the replay `showed` the fault, check that the script shows it too."""
    patience = lab.cpu_timeout + _SCRIPT_STARTUP_SECONDS
    storage.write(path, script.text_of(finding, lab.recipe, forks=not lab.built.unforkable, timeout=patience))
    said = f"Wrote {path} for {finding.id}."
    if showed:
        if not script.shows(path, lab.recipe.python):
            raise UsageError(f"{said} But it does not show the fault, so do not rely on it")
        said += " It was run, and exits 1."
    print(terminal.printable(said))
