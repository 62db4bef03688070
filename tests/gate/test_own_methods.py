"""The methods that a server really calls are timed, and so is time in which no CPU is used."""

from pathlib import Path

import pytest

from tokstress._bench import timing

SUBJECT = """
import threading
import time

from tokstress.scenarios import builtin_tokenizer
from tokstress.wrappers import make_thread_safe


class Service:
    pause = 0

    def __init__(self):
        self._tok = make_thread_safe(builtin_tokenizer())

    def count_tokens(self, text):
        time.sleep(self.pause)
        return len(self._tok.encode(text))

    def load_text(self, text, limit):
        return self._tok.encode(text)[:limit]


class Wrapper(Service):
    def __call__(self, text, **options):
        return self._tok(text, **options)


class NewerService(Service):
    pause = 0.01

    def load_more(self, text):
        return self._tok.encode(text + text)


class SlowService(Service):
    pause = 0.01


class SlowWrapper(Wrapper):
    pause = 0.01


class LockedService(SlowService):
    _lock = threading.Lock()

    def count_tokens(self, text):
        with self._lock:
            return super().count_tokens(text)


class BrokenWrapper(Wrapper):
    def count_tokens(self, text):
        raise RuntimeError("the counter is gone")


class SlowOnLongTexts(Service):
    def count_tokens(self, text):
        time.sleep(0.015 if len(text) > 3000 else 0)
        return super().count_tokens(text)
"""
REQUESTS = """
import asyncio


def request_count(service, text):
    return service.count_tokens(text)


async def request_chat(service, text):
    return await asyncio.to_thread(service.count_tokens, text)


async def request_events(service):
    yield service.count_tokens("one")


def request_stream(service, text):
    yield service.count_tokens(text)


def request_broken(service):
    raise ValueError


def change_pause(service):
    service.pause = 0
"""


@pytest.fixture(autouse=True)
def _subjects():
    Path("app.py").write_text(SUBJECT)
    Path("traffic.py").write_text(REQUESTS)


@pytest.mark.parametrize("kind", ["Wrapper", "Service"])
@pytest.mark.full(but=1)
def test_a_method_of_its_own_that_now_sleeps_fails_and_the_page_shows_the_cost_unfolded(gate, kind):
    sides = ("--candidate", f"app.py:Slow{kind}", "--baseline", f"app.py:{kind}")
    done = gate(*sides, "--html", "page.html", scenarios=["stress.sequence"], slowdown=300)
    [finding] = done.results["gate.speed"]["findings"]
    assert finding["summary"].startswith("'count_tokens()"), done.output
    assert 'up-to."count_tokens()"' in done.output
    entry, page = done.figures["throughput", "count_tokens()", 1], Path("page.html").read_text()
    assert entry["limit"] == 4
    table = page.partition("<h3>Speed and memory</h3>")[2].partition("</table>")[0]
    assert f'data-column="cost">{1 / entry["ratio"]["median"]:,.2f}' in table
    assert 'data-column="limit">4.00x' in table


def test_a_declared_call_is_timed_though_its_name_would_keep_it_from_being_called(tokstress, monkeypatch):
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 1)
    done = tokstress("bench", "app.py:Service", "--call", "load_text(text, 3)")
    assert {name for _, name, _ in done.figures} >= {"load_text()", "count_tokens()"}, done.output


@pytest.mark.parametrize(
    ("call", "words"), [("load_txt(text, 3)", "load_text"), ("load_text(text)", "limit")]
)
@pytest.mark.full
def test_bench_refuses_a_declared_call_that_cannot_be_made(command, call, words):
    done = command("bench", "app.py:Wrapper", "--call", call)
    assert (done.returncode, words in done.stderr) == (2, True), done.stdout + done.stderr


@pytest.mark.full
def test_a_baseline_that_lacks_one_declared_call_is_still_timed_on_its_other_methods(gate):
    sides = ("--candidate", "app.py:NewerService", "--baseline", "app.py:Service")
    done = gate(*sides, "--call", "load_more(text)", scenarios=["stress.sequence"], slowdown=300)
    [finding] = done.results["gate.speed"]["findings"]
    assert finding["summary"].startswith("'count_tokens()"), done.output
    assert "'load_more(), long text' were not timed: the baseline does not offer it" in done.output


def test_a_lock_around_a_services_method_fails_though_one_thread_is_as_fast_as_before(gate):
    sides = ("--candidate", "app.py:LockedService", "--baseline", "app.py:SlowService", "--transport", "none")
    done = gate(*sides, scenarios=["stress.sequence"], slowdown=100)
    assert done.status == 1, done.output
    assert " threads' takes" in done.results["gate.speed"]["reason"]
    assert done.figures["throughput", "count_tokens()", 1]["verdict"] != "fail"
    assert "'load_text()' was not timed: no call could be guessed" in done.output
    table = done.output.partition("\nverdict")[2].partition("\n\n")[0].splitlines()
    assert 0 < max(map(len, table)) <= 110


@pytest.mark.full
def test_a_method_that_is_slower_on_long_texts_alone_fails(gate):
    sides = ("--candidate", "app.py:SlowOnLongTexts", "--baseline", "app.py:Service", "--transport", "none")
    done = gate(*sides, scenarios=["stress.sequence"], slowdown=200)
    assert done.results["gate.speed"]["reason"].startswith("'count_tokens(), long text"), done.output


def test_each_request_is_timed_as_a_server_would_run_it_and_the_rest_are_named(tokstress, monkeypatch):
    monkeypatch.setattr(timing, "RECORDED_ROUNDS", 1)
    done = tokstress("bench", "app.py:Service", "--requests", "traffic.py")
    assert done.status == 0, done.output
    rates = (each for each in done.report["measurements"] if each["name"] == "throughput")
    assert {(each["workload"], each["driver"], each["workers"]) for each in rates} == {
        *((f"request_count(){size}", "threads", n) for size in ("", ", long text") for n in (1, 8)),
        *((f"request_chat(){size}", "threads", 1) for size in ("", ", long text")),
        *((f"request_chat(){size}", "asyncio", 8) for size in ("", ", long text")),
        ("request_count(), long text", "threads", 2),
        ("request_chat(), long text", "asyncio", 2),
        ("request_events()", "threads", 1),
        ("request_events()", "asyncio", 8),
        *((f"request_stream(){size}", "threads", 1) for size in ("", ", long text")),
    }
    notes = "\n".join(done.report["notes"])
    assert "'request_stream(), several threads' was not timed: requests that are generators share" in notes
    assert "'request_broken()' was not timed: it raises even alone" in notes
    assert "'change_pause()' was not timed" in notes


@pytest.mark.full
def test_a_lock_fails_the_requests_that_wait_for_it(gate):
    Path("traffic.py").write_text(REQUESTS.partition("async def request_events")[0])
    sides = ("--candidate", "app.py:LockedService", "--baseline", "app.py:SlowService", "--transport", "none")
    done = gate(*sides, "--requests", "traffic.py", scenarios=["requests.repeat"], slowdown=100)
    assert done.status == 1, done.output
    failed = [key for key, each in done.figures.items() if each["verdict"] == "fail"]
    assert {workers for _, _, workers in failed} <= {2, 8}


@pytest.mark.full
def test_a_method_of_its_own_that_worked_and_now_raises_is_no_pass(gate):
    sides = ("--candidate", "app.py:BrokenWrapper", "--baseline", "app.py:Wrapper", "--transport", "none")
    done = gate(*sides, scenarios=["api.results"])
    assert done.status == 3, done.output
    assert "the candidate cannot do 'count_tokens()'" in done.results["gate.speed"]["reason"]
