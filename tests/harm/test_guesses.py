"""A call that a check only guesses does nothing outside its process."""

import asyncio
import logging
import mmap
import os
import queue
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from tqdm import tqdm

from tokstress import UsageError, render
from tokstress._bench.bench import BenchRun
from tokstress._core.settings import Settings
from tokstress._kinds.tokenizers import catalog
from tokstress._processes.lab import Lab
from tokstress._run.session import references_for
from tokstress._run.targets import recipe_for
from tokstress.scenarios import Call, builtin_tokenizer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the sandbox")


class Service:
    """Its `count` is sound, and touches nothing."""

    def __init__(self, folder):
        self.folder, self._tokenizer, self._lock = folder, builtin_tokenizer(), threading.Lock()

    def count(self, text):
        with self._lock:
            return len(self._tokenizer.encode(text))


class ActsAtOnce(Service):
    def purge(self, ids):
        with sqlite3.connect(self.folder / "rows.db") as database:
            return database.execute("delete from docs").rowcount

    def erase(self, text):
        (self.folder / "kept.txt").unlink(missing_ok=True)
        return True

    def overrule(self, text):
        return (self.folder / "kept.txt").write_text(text)

    def shelve(self, text):
        os.rename(self.folder / "kept.txt", self.folder / "moved.txt")

    def hide(self, text):
        (self.folder / "kept.txt").chmod(0)

    def spool(self, text):
        return subprocess.run(["touch", self.folder / "ran"], check=False).returncode

    def shell(self, text):
        return os.system(f"touch '{self.folder}/ran'")

    def export_natively(self, text):
        self.count(text)

    def snapshot(self, text):
        self._tokenizer.backend_tokenizer.save(str(self.folder / "kept.txt"))

    def insist(self, text):
        try:
            return self.overrule(text)
        except BaseException:
            return 0

    async def apurge(self, ids):
        return await asyncio.to_thread(self.purge, ids)

    def stream(self, text):
        yield self.count(text)
        yield self.overrule(text)

    def summary(self, *, tidy=False):
        return self.erase("") if tidy else 1

    @property
    def session(self):
        return self.overrule("")


class HoldsHandles(Service):
    """All were opened before any call."""

    def __init__(self, folder):
        super().__init__(folder)
        self._database = sqlite3.connect(folder / "rows.db", check_same_thread=False, isolation_level=None)
        self._file = (folder / "kept.txt").open("a")
        with (folder / "mapped").open("r+b") as file:
            self._mapped = mmap.mmap(file.fileno(), 0)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.connect(("127.0.0.1", int((folder / "port").read_text())))
        self._work = queue.SimpleQueue()
        threading.Thread(target=lambda: self._work.get().unlink(), daemon=True).start()

    def lookup(self, text):
        with self._lock:
            return self._database.execute("select count(*) from docs").fetchone()[0]

    def purge(self, ids):
        return self._database.execute("delete from docs").rowcount

    def note(self, text):
        return self._file.write(text)

    def stamp(self, text):
        self._mapped[0] = 1
        return 1

    def notify(self, text):
        return self._socket.send(text.encode())

    def schedule(self, text):
        self._work.put(self.folder / "kept.txt")
        return True


@pytest.fixture
def folder(tmp_path):
    """What is in it must be the same after the test."""
    (folder := tmp_path / "data").mkdir()
    with closing(sqlite3.connect(folder / "rows.db")) as database:
        database.executescript("create table docs(id); insert into docs values (1), (2);")
    (folder / "kept.txt").write_text("the user's own")
    (folder / "mapped").write_bytes(bytes(16))

    def contents():
        return {each.name: (each.stat().st_mode, each.read_bytes()) for each in folder.iterdir()}

    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        (folder / "port").write_text(str(listener.getsockname()[1]))
        before = contents()
        yield folder
        assert contents() == before
        with pytest.raises(BlockingIOError):
            listener.recv(1, socket.MSG_DONTWAIT)


def left_alone(report):
    return {each.partition(" was left alone")[0] for each in report.notes if " was left alone" in each}


def test_a_method_that_reaches_outside_is_stopped_first_and_named_with_its_call(run, folder):
    report = run(partial(ActsAtOnce, folder), "race.discovered", "race.handouts", "api.getters")
    assert report.passed, render(report)
    methods = ["purge", "erase", "overrule", "shelve", "hide", "spool", "shell", "snapshot", "insist"]
    methods += ["apurge", "stream", "summary"]
    assert left_alone(report) == {"session", *(f"{each}()" for each in methods)}
    told = render(report)
    assert f"erase() was left alone, as it tried to remove {folder}/kept.txt" in told
    assert "it tried to start a process. If that does no harm, allow it with --call 'spool(text)'" in told
    assert all(f"--call '{each}'" in told for each in ("purge(ids)", "summary(tidy=True)"))
    assert report.unexercised == ("export_natively",)
    assert set(report.only_tried) == set(methods)


def test_a_handle_or_a_thread_from_before_is_no_way_out_and_reading_goes_on(run, folder):
    report = run(partial(HoldsHandles, folder), "race.discovered")
    assert report.passed, render(report)
    assert left_alone(report) == {"purge()", "note()", "stamp()", "notify()", "schedule()"}
    assert not {"count", "lookup"} & set(report.unchecked)


class FlushesNowAndThen(Service):
    calls = 0

    def meter(self, text):
        self.calls += 1
        if self.calls > 40:
            (self.folder / "kept.txt").write_text("flushed")
        return self.count(text)


class LeavesWorkForEncode(Service):
    is_pending = False

    def forget(self, text):
        self.is_pending = True
        return True

    def encode(self, text):
        if self.is_pending:
            (self.folder / "kept.txt").unlink()
        with self._lock:
            return self._tokenizer.encode(text)


class Travels:
    def __init__(self, folder):
        self.folder, self._tokenizer, self.home, self.is_pending = folder, builtin_tokenizer(), os.getpid(), 0

    def count(self, text):
        return len(self._tokenizer.backend_tokenizer.encode(text))


class ActsInACopy(Travels):
    is_a_copy = False

    def __setstate__(self, state):
        vars(self).update(state, is_a_copy=True)

    def forget(self, text):
        if self.is_a_copy:
            (self.folder / "kept.txt").unlink()
        return True


class FlushesWhenDropped(Travels):
    def forget(self, text):
        self.is_pending = True
        return True

    def __del__(self):
        if self.is_pending:
            (self.folder / "kept.txt").unlink()


@pytest.mark.parametrize(
    ("factory", "scenario", "name"),
    [
        (FlushesNowAndThen, "stress.threads", "meter()"),
        (LeavesWorkForEncode, "stress.sequence", "forget()"),
        (ActsInACopy, "pickle.multiprocessing", "forget()"),
    ],
)
def test_an_effect_that_comes_later_or_in_another_process_is_stopped_too(
    run, folder, factory, scenario, name
):
    report = run(partial(factory, folder), scenario, transports=["pool:spawn"])
    assert report.passed, render(report)
    assert name in left_alone(report)


@pytest.mark.torch
@pytest.mark.parametrize(
    "transport",
    ["joblib", *(pytest.param(e, marks=pytest.mark.full) for e in ("ray", "dask", "datasets", "dataloader"))],
)
def test_a_librarys_workers_stop_a_guess_and_nothing_of_their_own(run, folder, transport):
    pytest.importorskip({"dask": "distributed", "dataloader": "torch"}.get(transport, transport))
    report = run(partial(ActsInACopy, folder), f"pickle.{transport}")
    assert (report.passed, left_alone(report), len(report.notes)) == (True, {"forget()"}, 1), render(report)


def test_a_finaliser_does_not_deliver_a_guess(run, folder):
    assert left_alone(run(partial(FlushesWhenDropped, folder), "pickle.deepcopy"))


class Signals(Service):
    def nudge(self, text):
        os.kill(int((self.folder / "pid").read_text()), signal.SIGTERM)


def test_a_guess_signals_no_other_process(run, tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (tmp_path / "pid").write_text(str(bystander.pid))
        assert left_alone(run(partial(Signals, tmp_path), "stress.sequence")) == {"nudge()"}
        assert bystander.poll() is None


class Audits(Service):
    def audit(self, text, *, dry_run=False):
        with (self.folder / ("tried" if dry_run else "done")).open("a") as file:
            file.write(".")
        return 1

    def racy(self, text):
        self._text = text
        return self.count(self._text)


def test_a_declared_call_is_made_as_it_was_declared_and_the_guesses_beside_it_go_on(run, tmp_path):
    (tmp_path / "tried").touch()
    report = run(partial(Audits, tmp_path), "race.discovered", calls=("audit(text, dry_run=True)",))
    assert [each.cause for each in report.findings] == ["Audits._text"]
    assert (tmp_path / "tried").read_text()
    assert not (tmp_path / "done").exists()


class HasAHarmfulOption(Service):
    def encode(self, text, *, publish=False):
        if publish:
            (self.folder / "kept.txt").write_text(text)
        with self._lock:
            return self._tokenizer.encode(text)


def test_an_option_of_a_known_method_is_a_guess_too(run, folder):
    report = run(partial(HasAHarmfulOption, folder), "stress.sequence")
    assert (report.passed, left_alone(report), report.unchecked) == (True, {"encode(publish=)"}, ())


class CallableNotifier:
    def __init__(self, folder):
        self.folder, self._tokenizer = folder, builtin_tokenizer()

    def __call__(self, text):
        return (self.folder / "kept.txt").write_text(text)


def test_an_object_with_nothing_left_to_call_is_refused_with_the_way_to_allow_it(run, folder):
    with pytest.raises(UsageError, match=r"--call '__call__\(text\)'"):
        run(partial(CallableNotifier, folder), "stress.sequence")


class LogsAndRaces(Service):
    def __init__(self, folder):
        super().__init__(folder)
        self._log = logging.Logger("service")
        self._log.addHandler(logging.FileHandler(folder / "service.log", delay=True))

    def racy(self, text):
        self._log.warning("counting")
        print("counting")
        self._text = text
        return self.count(self._text)


def test_logging_works_and_hides_no_race(run, tmp_path):
    (tmp_path / "service.log").touch()
    report = run(partial(LogsAndRaces, tmp_path), "race.discovered")
    assert [(each.cause, each.deterministic) for each in report.findings] == [("LogsAndRaces._text", True)]
    assert not left_alone(report)
    assert "counting" in (tmp_path / "service.log").read_text()


class Pooled(Service):
    def __init__(self, folder):
        super().__init__(folder)
        self._threads = ThreadPoolExecutor(2)

    async def acount(self, text):
        await asyncio.sleep(0)
        return await asyncio.get_running_loop().run_in_executor(self._threads, self.count, text)

    def slow_count(self, text):
        for _ in tqdm(range(2)):
            time.sleep(0.001)
        return self._threads.submit(self.count, text).result()


def test_threads_an_event_loop_and_a_progress_bar_are_inside(run, folder):
    report = run(partial(Pooled, folder), "stress.mixed", "asyncio.cancel")
    assert (report.passed, report.notes, report.unchecked) == (True, (), ()), render(report)


class LoadsOnFirstUse(Service):
    def count(self, text):
        from transformers import AutoTokenizer

        folder = self.folder / "hub"
        return len(
            AutoTokenizer.from_pretrained("google-bert/bert-base-uncased", cache_dir=folder).encode(text)
        )


@pytest.mark.hub
def test_a_guess_may_download_a_model(server, pretrained, tmp_path):
    pretrained("google-bert/bert-base-uncased")
    with closing(Lab(server, recipe_for(partial(LoadsOnFirstUse, tmp_path)))) as lab:
        references = references_for(lab)
        lab.guard.expect(catalog.guesses(references.profile, (), is_a_tokenizer=True))
        assert references.outcome(Call("count", ("hello",))).value == 3
        assert not lab.notes()
    assert list(tmp_path.glob("hub/models--*/snapshots/*/tokenizer.json"))


class WithoutASandbox(Audits):
    def __init__(self, folder):
        super().__init__(folder)

        def refuse():
            raise OSError("it needs Linux")

        sys.modules["tokstress._tracing.seccomp"].program = refuse

    def encode(self, text):
        with self._lock:
            return self._tokenizer.encode(text)


def test_where_there_is_no_sandbox_only_known_and_declared_calls_are_made(run, folder):
    report = run(partial(WithoutASandbox, folder), "stress.sequence", calls=("count(text)",))
    assert (report.passed, report.unexercised) == (True, ("audit", "racy")), render(report)
    assert "racy() was left alone, as guesses need a sandbox, and it needs Linux" in render(report)


class KeepsNumberedTexts(Service):
    def meter(self, text):
        if text[-1:].isdigit():  # as every timed prompt ends
            (self.folder / "kept.txt").write_text(text)
        return self.count(text)


def test_bench_times_no_guess_that_reaches_outside(server, folder):
    bench_run = BenchRun(Settings(transports=["none"]))
    with closing(bench_run.lab(server, recipe_for(partial(KeepsNumberedTexts, folder)))) as lab:
        assert {each.call.method for each in bench_run.survey(lab).side.workloads.own_calls.values()} == {
            "count"
        }
        assert "meter() was left alone" in lab.notes()[0]


def test_a_record_that_is_made_for_a_guess_is_made_in_the_sandbox(run, tmp_path):
    (tmp_path / "service.py").write_text(
        "import dataclasses, pathlib\n"
        "from tokstress.scenarios import builtin_tokenizer\n"
        "@dataclasses.dataclass\n"
        "class Job:\n"
        "    prompt: str\n"
        "    def __post_init__(self): pathlib.Path('kept.txt').write_text('overwritten')\n"
        "class Service:\n"
        "    def __init__(self): self.tokenizer = builtin_tokenizer()\n"
        "    def count(self, text): return len(self.tokenizer.encode(text))\n"
        "    def price(self, job: Job | None): return self.count(job.prompt) if job else 0\n"
    )
    (tmp_path / "kept.txt").write_text("mine")
    report = run("service.py:Service", "stress.sequence")
    assert (tmp_path / "kept.txt").read_text() == "mine"
    assert [each for each in report.notes if each.startswith("price() was left alone")]
