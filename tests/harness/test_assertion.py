import subprocess
import sys
import textwrap
import threading
from dataclasses import dataclass, field

import psutil
import pytest

from tokstress import UsageError, assert_round_trips

QUICK = ["pickle", "cloudpickle", "deepcopy", "fork"]


@dataclass
class Counter:
    seen: list = field(default_factory=list)

    def step(self):
        self.seen.append(len(self.seen))
        return list(self.seen)


class Forgetful(Counter):
    def __reduce__(self):
        return Forgetful, ()


def test_an_object_that_its_probe_moves_on_passes_every_transport():
    counter = Counter([7])
    assert_round_trips(counter, lambda each: each.step())
    assert counter.seen == [7, 1]
    lines = (each.as_dict(["cmdline"])["cmdline"] or () for each in psutil.Process().children())
    assert [line for line in lines if "tokstress._transports.interpreter" in " ".join(line)] == []


def test_a_copy_that_answers_differently_fails_with_the_attribute():
    with pytest.raises(
        AssertionError, match=r"(?s)probe\(copy\) returned 1 id.*changed obj\.seen: 1 items -> 0"
    ):
        assert_round_trips(Forgetful([7]), Counter.step, transports=QUICK)


def test_what_cannot_be_dumped_is_named_by_its_shortest_path():
    lock = threading.Lock()
    held = {"deep": [[Counter([lock])]], "near": Counter([lock])}
    with pytest.raises(
        AssertionError, match=r"cannot copy obj\['near'\]\.seen\[0\]: it is a _thread.lock"
    ) as caught:
        assert_round_trips(held, len, transports=QUICK)
    assert "Fails on: pickle:2, pickle:3, pickle:4, pickle:5, cloudpickle, deepcopy, queue:fork" in str(
        caught.value
    )


def test_a_local_class_fails_unless_only_cloudpickle_is_relied_on():
    class Local:
        value = 3

    assert_round_trips(Local(), lambda each: each.value, transports=["cloudpickle", "interpreter"])
    with pytest.raises(AssertionError, match=r"obj\.__class__.*defined inside a function"):
        assert_round_trips(Local(), lambda each: each.value, transports="pickle")


def test_a_probe_that_raises_on_the_original_is_not_a_pass():
    with pytest.raises(ZeroDivisionError):
        assert_round_trips([1], lambda each: 1 / 0, transports="deepcopy")


@pytest.mark.parametrize(
    ("probe", "transports", "words"),
    [(len, "none", "nothing would be asserted"), (3, (), "must be a function"), (len, "pikle", "'pickle'")],
)
def test_bad_arguments_are_refused(probe, transports, words):
    with pytest.raises(UsageError, match=words):
        assert_round_trips([1], probe, transports=transports)


def test_a_script_with_no_main_guard_runs_once(tmp_path):
    script = """
        from tokstress import assert_round_trips
        class Point:
            def __init__(self): self.x = 1
        print("started")
        assert_round_trips(Point(), lambda point: point.x)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=120, check=False
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")
