"""A kind of plan, and a scenario that yields it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from tokstress.plugins import Attempt, Plan, ask
from tokstress.scenarios import Call, Subject, scenario


@dataclass(frozen=True)
class Handover(Plan):
    """Make the call on another thread than the one that built the subject."""

    call: Call
    type: str = "handover"

    def run(self, attempt: Attempt) -> None:
        if attempt.offers(self.call):
            [outcome] = attempt.lab.run(on_another_thread, self.call)
            cure = "keep settings on the object, and not in a threading.local"
            attempt.expect(self, self.call, outcome, cause="state tied to a thread", cure=cure)

    def tell(self, finding: Any, names: Any) -> Iterator[str]:
        yield f"on a new thread: {names.spell(self.call)}"


def on_another_thread(build: Callable[[], object], call: Call) -> Any:
    """This runs in a supervised child, so it may hang or crash."""
    return ThreadPoolExecutor(1).submit(ask, [call], build()).result()


@scenario("threads.handover")
def handover(tok: Subject) -> Iterator[Plan]:
    """One thread builds it and another calls it, as a server does. Cure: tie no setting to a thread."""
    yield Handover(tok.encoding(tok.text))
