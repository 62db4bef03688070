"""Runs single scenarios on request, as pytest asks for them, keeping the last subject warm."""

import math
import time
from contextlib import ExitStack, closing

from tokstress._check.registry import Scenario
from tokstress._check.run import Draft, stopped
from tokstress._check.session import Session
from tokstress._data.errors import HarnessError, OutOfBudget, UsageError
from tokstress._data.report import Report
from tokstress._data.settings import Settings
from tokstress._data.subject import Recipe
from tokstress._runner.lab import Lab
from tokstress._runner.server import Server


class OnDemand:
    def __init__(self, settings: Settings) -> None:
        self.end = math.inf
        """When the budget runs out, by the monotonic clock. Set it before the first run."""
        self._settings = settings
        self._server: Server | None = None
        self._subject = ExitStack()
        self._open: tuple[tuple[Recipe, Settings], Lab, Session] | None = None
        self._refused: dict[tuple[Recipe, Settings], UsageError] = {}

    def run(
        self,
        recipe: Recipe,
        scenario: Scenario,
        settings: Settings | None = None,
        share_end: float = math.inf,
    ) -> Report:
        """With settings of its own, it is one part of a larger run, whose report the caller stores."""
        is_part, settings = settings is not None, settings or self._settings
        draft = Draft(recipe, settings, [scenario.id], store=not is_part, is_part=is_part)
        try:
            lab, session = self._session(recipe, settings)
            draft.describe(lab)
            before = len(session.measurements)
            draft.results.append(session.run(scenario, share_end))
            draft.measurements = session.measurements[before:]
            draft.unexercised = session.unexercised()
        except UsageError as error:
            self._refused[recipe, settings] = error
            raise
        except (OutOfBudget, HarnessError) as error:
            self.close()
            draft.results.append(stopped(scenario, error))
        except BaseException:  # such as a test timeout, which may have cut a message to the server in half
            self.close()
            raise
        return draft.report()

    def _session(self, recipe: Recipe, settings: Settings) -> tuple[Lab, Session]:
        if (key := (recipe, settings)) in self._refused:
            raise self._refused[key]
        if self._open is None or self._open[0] != key:
            self._subject.close()
            self._open = None
            if time.monotonic() > self.end:
                raise OutOfBudget
            self._server = self._server or Server()
            lab = Lab(
                self._server, recipe, timeout=settings.timeout, max_memory=settings.max_memory, end=self.end
            )
            self._subject.enter_context(closing(lab))
            self._open = key, lab, Session(lab, settings)
        return self._open[1:]

    def close(self) -> None:
        self._subject.close()
        if self._server:
            self._server.close()
        self._server = self._open = None
