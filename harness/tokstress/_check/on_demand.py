"""Runs single scenarios on request, as pytest asks for them, keeping the last subject warm."""

from contextlib import ExitStack, closing

from tokstress._check.registry import Scenario
from tokstress._check.run import Draft
from tokstress._check.session import Session
from tokstress._data.errors import UsageError
from tokstress._data.report import Report
from tokstress._data.settings import Settings
from tokstress._data.subject import Recipe
from tokstress._runner.lab import Lab
from tokstress._runner.server import Server


class OnDemand:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._server: Server | None = None
        self._subject = ExitStack()
        self._open: tuple[Lab, Session] | None = None
        self._refused: dict[Recipe, UsageError] = {}

    def run(self, recipe: Recipe, scenario: Scenario) -> Report:
        try:
            lab, session = self._session(recipe)
            draft = Draft(recipe, self._settings, [scenario.id])
            draft.describe(lab)
            draft.results.append(session.run(scenario))
        except UsageError as error:
            self._refused[recipe] = error
            raise
        except BaseException:  # such as a test timeout, which may have cut a message to the server in half
            self.close()
            raise
        return draft.report()

    def _session(self, recipe: Recipe) -> tuple[Lab, Session]:
        if recipe in self._refused:
            raise self._refused[recipe]
        if self._open is None or self._open[0].recipe != recipe:
            self._subject.close()
            self._open = None
            self._server = self._server or Server()
            lab = self._subject.enter_context(
                closing(Lab(self._server, recipe, timeout=self._settings.timeout))
            )
            self._open = lab, Session(lab, self._settings)
        return self._open

    def close(self) -> None:
        self._subject.close()
        if self._server:
            self._server.close()
        self._server = self._open = None
