"""SGLang: a class that is built anew for each step, and is given each row's own parameters."""

import inspect
import weakref
from array import array
from typing import Any

from tokstress._core.traffic import Setup
from tokstress._subjects.engines.scheduler import Live, Scheduler, checked, parameters

UNCOMMITTED = "__uncommitted_output_ids__"


class Req:
    """A stand-in for SGLang's."""

    def __init__(self, live: Live) -> None:
        self.rid = f"{live.id:032x}"
        self.origin_input_ids, self.output_ids = array("q", live.client.prompt), array("q")


class Sglang(Scheduler):
    name, read_against = "sglang", "SGLang 1.0.1, sglang/srt/sampling/custom_logit_processor.py"
    shape = "__call__(logits, custom_param_list)"
    events = ("wait", "prefill", "draft", "front")  # a retracted request only waits, as far as this can tell

    @staticmethod
    def fits(target: type) -> bool:
        names = parameters(inspect.getattr_static(target, "__call__"))
        return len(names) == 2 and (names[0] in ("logits", "scores") or "param" in names[1])

    def __init__(self, target: Any, setup: Setup) -> None:
        super().__init__(target, setup)
        if setup.speculates and not getattr(target, "supports_uncommitted_output_ids", False):
            raise ValueError("it is given no draft rows")
        self.processor = target()
        self._requests: dict[Live, tuple[Req, dict[str, Any] | None]] = {}

    def add(self, live: Live) -> None:
        request, params = Req(live), live.params()
        self._requests[live] = (
            request,
            None if params is None else params | {"__req__": weakref.proxy(request)},
        )

    def remove(self, live: Live) -> None:
        del self._requests[live]

    def schedule(self, wanted: list[Live], *, notify: bool) -> list[Live]:
        most = max((len(each.drafts) for each in wanted), default=0)
        for live in wanted:  # all have as many rows
            live.drafts += [0] * (most - len(live.drafts))
        return wanted

    def apply(self, batch: list[Live], logits: Any) -> Any:
        rows = []
        for live in batch:
            request, params = self._requests[live]
            request.output_ids.extend(live.outputs[0][len(request.output_ids) :])
            for n in range(len(live.drafts) + 1):
                rows.append(params | {UNCOMMITTED: live.drafts[:n]} if params and live.drafts else params)
        self.processor = self.target()
        return checked(self.processor(logits, rows), logits)
