"""The methods that a server really calls are timed, and so is time in which no CPU is used."""

from pathlib import Path

import pytest

from tokstress._bench import timing

SUBJECT = """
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
"""


@pytest.fixture(autouse=True)
def _subjects():
    Path("app.py").write_text(SUBJECT)


@pytest.mark.parametrize("kind", ["Wrapper", "Service"])
@pytest.mark.full(but=1)
def test_a_method_of_its_own_that_now_sleeps_fails_and_the_page_shows_the_cost_unfolded(gate, kind):
    sides = ("--candidate", f"app.py:Slow{kind}", "--baseline", f"app.py:{kind}")
    done = gate(*sides, "--html", "page.html", scenarios=["stress.sequence"], slowdown=300)
    [finding] = done.results["gate.speed"]["findings"]
    assert finding["summary"].startswith("'count_tokens()' takes"), done.output
    assert 'up-to."count_tokens()"' in done.output
    entry, page = done.figures["throughput", "count_tokens()", 1], Path("page.html").read_text()
    assert entry["limit"] == 4
    table = page.partition("<h3>Speed and memory</h3>")[2].partition("</table>")[0]
    assert f'data-column="cost">{1 / entry["ratio"]["median"]:,.2f}' in table
    assert 'data-column="limit">4.00x' in table


def test_a_declared_call_is_timed_though_its_name_would_keep_it_from_being_called(tokstress, monkeypatch):
    monkeypatch.setattr(timing, "ALONE", 1)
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
    assert finding["summary"].startswith("'count_tokens()' takes"), done.output
