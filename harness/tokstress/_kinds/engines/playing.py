"""Plays a history of requests through a scheduler and a fake model, and records the scores."""

import itertools
import logging
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tokstress._kinds.engines import served
from tokstress._kinds.engines.history import Client, Event, Played, Row, Seen, Setup
from tokstress._kinds.engines.schedulers.scheduler import Live, Refused, Scheduler
from tokstress._kinds.logits import decoding
from tokstress._kinds.logits.loops import BANNED, Request
from tokstress._subjects import devices
from tokstress._subjects.outcomes import Raised, outcome_of
from tokstress._tracing import heartbeat

_LISTED = 8
_ids = itertools.count(1)

Paths = Mapping[Client, Sequence[Sequence[int | None]]]
"""The tokens that each beam takes when it is served alone."""


class Player:
    """Drives a scheduler through a history.

    Requests follow `paths` if it is given, and otherwise sample their own tokens. With `records=False`, they
    take arbitrary tokens and no rows are recorded.
    """

    def __init__(
        self, scheduler: Scheduler, paths: Paths | None = None, *, records: bool = True, beam: int = 0
    ) -> None:
        self.seen: list[Seen] = []
        self.layouts: list[tuple[tuple[int, str], ...]] = []
        self.seconds: list[float] = []
        """The time that each step spent in the scheduler and the processor."""
        self._scheduler, self._paths, self._records, self._beam = scheduler, paths, records, beam

    def play(self, clients: Sequence[Client], events: Sequence[Event]) -> Iterator[None]:
        """Play the events, and yield after each step."""
        lives = [Live(next(_ids), each, [[] for _ in range(each.beams)]) for each in clients]
        self._numbers = {live: number for number, live in enumerate(lives)}
        self._running: list[Live] = []
        self._ended: set[Live] = set()
        self._pending: dict[tuple[str, Live], Event] = {}
        for event in events:
            if event.kind == "step":
                self._step()
                yield
            elif event.kind in ("arrive", "finish", *self._scheduler.events):
                self._apply_event(event, lives[event.request])

    def _apply_event(self, event: Event, live: Live) -> None:
        running, is_new = self._running, ("arrive", live) in self._pending
        has_room = len(running) < self._scheduler.setup.slots
        if event.kind == "arrive" and has_room and live not in running and live not in self._ended:
            try:
                self._scheduler.add(live)
            except Refused:
                if not live.client.is_bad:
                    raise
                self._ended.add(live)
                return
            running.append(live)
        elif event.kind == "arrive" or (live not in running and event.kind != "notify"):
            return
        elif event.kind in ("finish", "preempt"):
            self._leave(live, for_good=event.kind == "finish")
        elif event.kind == "front":
            running[running.index(live)], running[0] = running[0], live
        elif (event.kind == "prefill") != is_new and event.kind != "notify":
            return
        self._pending[event.kind, live] = event

    def _leave(self, live: Live, *, for_good: bool) -> None:
        self._running.remove(live)
        self._scheduler.remove(live)
        if for_good:
            self._ended.add(live)

    def _step(self) -> None:
        pending, self._pending = self._pending, {}
        wanted = [live for live in self._running if ("wait", live) not in pending]
        accepted = {live: self._draft(live, pending.get(("draft", live))) for live in wanted}
        for live in wanted:
            live.unread = int(("prefill", live) in pending)
            live.unstored = int(self._scheduler.setup.lags)
        self.layouts.append(self._layout(wanted))
        started = time.perf_counter()
        batch = self._scheduler.schedule(wanted, notify=any(kind == "notify" for kind, _ in pending))
        seconds, self.layouts[-1] = time.perf_counter() - started, self._layout(batch)
        if not batch:
            return
        if batch != wanted:
            self._running.sort(key=lambda live: batch.index(live) if live in batch else len(batch))
        given = _model(batch, self._scheduler.setup)
        logits, started = devices.load_torch().from_numpy(given.copy()), time.perf_counter()
        result = self._scheduler.apply(batch, logits)
        self.seconds.append(seconds + time.perf_counter() - started)
        heartbeat.beat()
        rows = zip(given, result.detach().float().numpy(), strict=True)
        for live in batch:
            own = [next(rows) for _ in live.sequences()]
            if not live.unread:
                self._take(live, own[: accepted[live] + 1] if live.drafts else own)

    def _draft(self, live: Live, event: Event | None) -> int:
        """Give the request its draft tokens, and return how many will be accepted.

        The rest are wrong on purpose. Where possible they are tokens that the processor reacts to.
        """
        live.drafts = []
        if event is None or self._paths is None or not self._scheduler.setup.speculates:
            return 0
        ahead = self._paths[live.client][0][len(live.outputs[0]) :]
        right = [each for each in ahead[:-1] if each is not None][: min(event.accepted, event.drafts)]
        wrong = next(each for each in (*live.client.leading, 0, 1) if each != ahead[len(right)])
        live.drafts = [*right, *[wrong] * (event.drafts - len(right))]
        return len(right)

    def _layout(self, batch: Sequence[Live]) -> tuple[tuple[int, str], ...]:
        def remark(live: Live, row: int) -> str:
            if live.client.beams > 1:
                return f"beam {row}"
            if row:
                return f"draft {row}"
            return "prefill" if live.unread else live.remark

        rows = ((live, row) for live in batch for row in range(len(live.sequences())))
        return tuple((self._numbers[live], remark(live, row)) for live, row in rows if self._records)

    def _take(self, live: Live, rows: Sequence[tuple[Any, Any]]) -> None:
        is_over = False
        for index, (given, result) in enumerate(rows):
            output = live.outputs[beam := index % len(live.outputs)]
            token: int | None = live.id * (len(output) + 3) % len(given)
            if self._records:
                row = _row(given, result, self._scheduler, (live.client.seed, self._beam + beam, len(output)))
                self.seen.append(Seen(len(self.layouts), self._numbers[live], beam, len(output), row))
                path = self._paths[live.client][beam] if self._paths else None
                token = path[len(output)] if path else row.token
                is_over |= bool(path) and len(output) + 1 == len(path or ())
            if token is not None:
                output.append(token)
            is_over |= token is None or len(output) >= self._scheduler.setup.length
        if is_over:
            self._leave(live, for_good=True)


def _model(batch: Sequence[Live], setup: Setup) -> Any:
    import numpy

    rows = []
    for live in batch:
        client, outputs = live.client, live.sequences()
        request = Request(
            convention="row", width=setup.width, prompts=(), seed=client.seed, leading=client.leading
        )
        rows.append(scores := decoding.model(request, [(client.prompt, tuple(each)) for each in outputs]))
        if client.masked:
            for row, output in zip(scores, outputs, strict=True):
                row[(client.seed + len(output)) % 2 :: 2] = -numpy.inf
    return numpy.concatenate(rows)


@lru_cache(maxsize=2)
def _weights(width: int) -> Any:
    import numpy

    return numpy.random.default_rng(2).uniform(0.5, 1.5, width)


def _row(given: Any, result: Any, scheduler: Scheduler, place: tuple[int, ...]) -> Row:
    import numpy

    was, allowed = given > BANNED, result > BANNED
    moved = numpy.zeros(len(given))
    numpy.subtract(result.clip(max=-BANNED), given, out=moved, where=was & allowed)
    rule: Any = None
    if scheduler.keeps_masks and len(revived := (allowed & ~was).nonzero()[0]):
        rule = "mask", int(revived[0])
    elif scheduler.keeps_the_best and result[given.argmax()] < result.max():
        rule = "argmax", int(result.argmax())
    token = decoding.sampled(result, *place)
    touched = ((moved != 0) | (was != allowed)).nonzero()[0][:_LISTED].tolist()
    shift, size = float(moved @ _weights(len(given))), float(abs(moved).sum())
    return Row(int(allowed.sum()), zlib.crc32(allowed.tobytes()), shift, size, touched, rule, token)


def played(player: Player, steps: Iterator[None]) -> Played:
    """Run all the steps, and return the player's record with any exception that ended them."""
    try:
        for _ in steps:
            pass
    except MemoryError:
        raise
    except Exception as error:
        return Played(tuple(player.seen), tuple(player.layouts), outcome_of(Raised(error)))
    return Played(tuple(player.seen), tuple(player.layouts))


class Logged(Exception):
    """The processor logged an error, which is how a processor says that it has given up on a request."""


class _Errors(logging.Handler):
    first = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or record.getMessage()


def serve_alone(subject: served.Served, setup: dict[str, Any], client: dict[str, Any], beam: int) -> Any:
    """Serve one request alone.

    Return its rows, and any error that was raised or logged after the last row.
    """
    scheduler = served.start(subject, Setup(**setup))
    alone = replace(Client(**client), prompt=tuple(client["prompt"]), leading=tuple(client["leading"]))
    player, errors = Player(scheduler, beam=beam), _Errors(logging.ERROR)

    def steps() -> Iterator[None]:
        for _ in player.play([alone], [Event("arrive"), *[Event("step")] * scheduler.setup.length]):
            if errors.first:
                del player.seen[len(player.layouts) - 1 :]  # the row of this step
                raise Logged(errors.first)
            yield

    logging.root.addHandler(errors)
    try:
        seen = played(player, steps())
    finally:
        logging.root.removeHandler(errors)
    error = seen.error and seen.error.text + (f" (at {seen.error.place})" if seen.error.place else "")
    return {"rows": [each.row for each in seen.seen], "raised": error}
