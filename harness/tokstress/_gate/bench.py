"""`bench`: one subject's figures."""

from collections.abc import Generator
from contextlib import closing

from tokstress._check.run import Draft
from tokstress._data.errors import Inconclusive
from tokstress._data.report import BENCH, Report, Result
from tokstress._data.subject import Recipe
from tokstress._gate import regressions
from tokstress._gate.rounds import Halted
from tokstress._gate.sitting import Sitting
from tokstress._gate.timing import Timed
from tokstress._runner.server import Server


def bench(server: Server, recipe: Recipe, sitting: Sitting) -> Generator[Report, None, None]:
    """The report so far: after each round."""
    draft = Draft(recipe, sitting.settings, [], store=False)
    try:
        with closing(sitting.lab(server, recipe)) as lab:
            draft.describe(lab)
            for timed in sitting.timer([lab], [sitting.survey(lab)]).record():
                yield sitting.joined(draft.report(), timed, complete=bool(timed.results))
        return
    except Halted as halted:
        result = regressions.broken(BENCH, halted)
    except Inconclusive as error:
        result = Result(scenario=BENCH, verdict="inconclusive", reason=str(error))
    yield sitting.joined(draft.report(), Timed([result]), complete=True)
