import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tokstress.scenarios import builtin_tokenizer


@pytest.fixture(params=["queue", "thread-local", "lock", "fast"])
def strategy(request):
    return request.param


@pytest.fixture
def plain():
    return builtin_tokenizer()


@pytest.fixture(scope="session")
def racing():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("racing.py"))))


@pytest.fixture
def everywhere():
    """Runs a function on four long-lived threads at once, and returns what each got."""
    threads = [ThreadPoolExecutor(1) for _ in range(4)]

    def everywhere(work):
        barrier = threading.Barrier(len(threads))
        running = [each.submit(lambda: (barrier.wait(), work())[1]) for each in threads]
        return [each.result(timeout=120) for each in running]

    yield everywhere
    for each in threads:
        each.shutdown()


class Gate:
    """Stops a call just as it starts to encode, until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def call(self, tok):
        sys.setprofile(self._stop)
        try:
            return tok(["the rain"])
        finally:
            sys.setprofile(None)

    def _stop(self, frame, event, arg):
        if event == "c_call" and arg.__name__ == "encode_batch":
            self.reached.set()
            assert self.opened.wait(120)


@pytest.fixture
def inside():
    """Starts a call on a thread and holds it inside the tokenizer. Returns its gate and its future."""
    gates = []
    with ThreadPoolExecutor(32) as threads:

        def inside(tok, wait=True):
            gates.append(gate := Gate())
            running = threads.submit(gate.call, tok)
            assert not wait or gate.reached.wait(120)
            return gate, running

        yield inside
        for gate in gates:
            gate.opened.set()
