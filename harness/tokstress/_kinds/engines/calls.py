"""The part of this kind that runs in the subject's process: recognising a processor and serving a request."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tokstress._core.calls import Call
from tokstress._core.operations import Operation, Speller
from tokstress._core.subject import Recipe
from tokstress._kinds.engines import playing, served
from tokstress._kinds.engines.history import SERVE
from tokstress._kinds.logits import decoding
from tokstress._subjects import devices
from tokstress._subjects.kind import BuiltInKind, Samples


class EngineProcessor(BuiltInKind):
    name = served.ENGINE

    def claims(self, subject: Any) -> bool:
        return type(subject) is served.Served

    def calls(self, samples: Samples) -> Iterable[Call]:
        return ()  # the engine's scheduler makes the calls

    def without_calling(self, factory: Any, recipe: Recipe) -> Any:
        return served.before_building(factory, recipe)

    def once_built(self, factory: Any, built: Any, recipe: Recipe) -> Any:
        return served.once_built(factory, built, recipe)

    def prepare_to_fork(self, subject: Any, recipe: Recipe) -> None:
        if self.claims(subject):
            devices.load_torch()
            decoding.warm_up()


class Serve(Operation):
    """Serves one request alone under the engine's scheduler."""

    method = SERVE

    def perform(self, subject: Any, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return playing.serve_alone(subject, *args)

    def spell(self, call: Call, speller: Speller) -> str:
        return f"a request with {call.args[1]['params'] or 'no parameters'}, served alone"


OPERATIONS = (Serve(),)
SUBJECT_KINDS = (EngineProcessor(),)
