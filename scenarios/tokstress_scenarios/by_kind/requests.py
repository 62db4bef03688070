"""This module chooses the calls for a subject that comes with a file of requests.

The inherited methods that call `Subject.calls` skip their scenario, since no other calls are guessed here.
"""

from collections.abc import Iterator

from tokstress.scenarios import Call, Crossing, NotApplicable
from tokstress_scenarios.by_kind.material import Material, Probes


class ForRequests(Material):
    def probes(self) -> Probes:
        """Use the requests as probes.

        A subject that has a `setup` function is sent unused, before its setup, and is set up on the far side.
        """
        requests = self.tok.requests
        probes = tuple(requests.answered)
        use = () if requests.has_setup else probes
        return Probes(probes, use, (), probes, requests.plainest[0], probes[-1])

    def stress_calls(self, seed: int) -> tuple[Call, ...]:
        if not (calls := tuple(self.tok.requests.on_any_thread)):
            raise NotApplicable("its requests are generators, which share one thread")
        return calls

    def crossings(self, transports: tuple[str, ...]) -> Iterator[Crossing]:
        asked = self.probes()
        yield Crossing(transports[-1:], asked.probes)
        if asked.use:
            yield Crossing(transports[-1:], asked.probes, asked.use)

    def calls_that_must_not_show_in_a_pickle(self) -> tuple[Call, ...]:
        if self.tok.requests.has_setup:
            raise NotApplicable("it is sent only before its setup")
        return self.probes().use
