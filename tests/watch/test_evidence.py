"""A pass needs evidence, and says what that was."""

import shlex
import sys
from pathlib import Path

import pytest

BARE = Path(__file__).parents[1] / "subjects/bare_programs.py"
RACES = f"{shlex.quote(str(BARE))} races"


def test_a_pass_lists_each_tokenizer_with_its_threads_and_options(watch, app):
    program = app(
        "from programs import *\n"
        "one, lock = builtin_tokenizer(), threading.Lock()\n"
        "other = builtin_tokenizer()\n"
        "threads = [threading.Thread(target=under(lock, work, one)) for work in (cut, whole)]\n"
        "[each.start() for each in threads], [each.join() for each in threads]\n"
        "other(TEXT, padding=True)\n"
    )
    done = watch("", "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md", python=program)
    assert done.status == 0, done.told
    first, second = done.report["notes"]
    assert "from app.py:3, on 2 threads, with: " in first
    assert set(first.partition("with: ")[2].split("; ")) == {"truncation=True, max_length=8", "no options"}
    assert second.endswith("from app.py:4, on 1 thread, with: padding=True")
    for text in (done.told, *(Path(name).read_text() for name in ("r.html", "r.xml", "r.md"))):
        assert second in text


@pytest.mark.parametrize("options", [(), ("--passive",)])
@pytest.mark.parametrize(
    "server", ["serves_on_a_pool", "serves_on_a_pool none anyio", "serves_http new", "serves_http kept"]
)
def test_a_racy_server_whose_client_waits_for_each_answer_earns_no_pass(watch, server, options):
    done = watch("", *options, bare=server)
    assert (done.status, "Run it with calls that overlap" in done.told) == (3, True), done.told


INSTALLED_SERVER = """
import queue, threading
from concurrent.futures import ThreadPoolExecutor

def fixed_threads(handle, requests):
    inboxes, answers = [queue.SimpleQueue(), queue.SimpleQueue()], queue.SimpleQueue()
    def work(inbox):
        while True:
            answers.put(handle(inbox.get()))
    for each in inboxes:
        threading.Thread(target=work, args=[each], daemon=True).start()
    for number, request in enumerate(requests):
        inboxes[number % 2].put(request)
        answers.get()

def callbacks(handle, requests):
    pool, done = ThreadPoolExecutor(4), queue.SimpleQueue()
    for request in requests:
        pool.submit(handle, request).add_done_callback(done.put)
        done.get().result()
"""


@pytest.mark.parametrize("kind", ["fixed_threads", "callbacks"])
def test_a_servers_own_way_of_handing_out_requests_is_no_guard(watch, app, kind):
    """These are the ways of waitress and of gunicorn."""
    Path("site-packages").mkdir()
    Path("site-packages/server.py").write_text(INSTALLED_SERVER)
    program = app(
        "import os, time; sys.path.append(os.path.abspath('site-packages'))\n"
        "from bare_programs import encode, new\nimport server\ntok = new()\n"
        f"server.{kind}(lambda length: (time.sleep(0.002), encode(tok, length)), (4, 8) * 4)\n"
    )
    done = watch(python=program)
    assert (done.status, "Run it with calls that overlap" in done.told) == (3, True), done.told


@pytest.mark.parametrize(
    "guard",
    ["lock", "async_lock", "async_lock anyio", "thread_local", "queue", "one_for_each_request", "one_worker"],
)
def test_a_sound_server_passes_with_that_client(watch, guard):
    done = watch("", "--passive", bare=f"serves_on_a_pool {guard}")
    assert done.status == 0, done.told


@pytest.mark.parametrize("pool", ["queue", "grows", "asyncio"])
def test_a_pool_that_the_event_loop_borrows_from_passes(watch, pool):
    done = watch("", "--passive", bare=f"borrows_on_the_loop {pool}")
    assert done.status == 0, done.told


def test_a_pool_that_holds_one_tokenizer_several_times_is_no_guard(watch):
    done = watch("", "--passive", bare="borrows_on_the_loop twice")
    assert (done.status in (1, 3), "backend.truncation" in done.told) == (True, True), done.told


@pytest.mark.parametrize("how", ["full", "nearly_full", "removed", "no_files"])
def test_a_run_whose_notes_could_not_be_written_earns_no_pass(watch, how):
    done = watch(bare=f"races_with_no_room {how}")
    assert (done.status, "could not be written down" in done.told) == (3, True), done.told


@pytest.mark.parametrize(
    "start",
    ["PYTHONPATH=. {} " + RACES, "env -i {} " + RACES, "{} -I " + RACES, "({} -E " + RACES + " &) | cat"],
)
def test_a_python_that_a_shell_hides_from_us_costs_the_pass(watch, other_python, start):
    python = shlex.quote(other_python("other"))
    done = watch(line=["sh", "-c", f"{python} {shlex.quote(str(BARE))} sound; {start.format(python)}"])
    assert (done.status, "loaded tokenizers and was not watched" in done.told) == (3, True), done.told


def test_where_tokstress_is_installed_a_replaced_pythonpath_hides_nothing(watch, other_python):
    python = shlex.quote(other_python("other", start_up_file=True))
    done = watch(line=["sh", "-c", f"PYTHONPATH=. {python} {RACES}"])
    assert (done.status, "not watched" in done.told) == (1, False), done.told


def test_a_hidden_python_with_no_tokenizer_costs_nothing(watch):
    python = shlex.quote(sys.executable)
    script = f"{python} -I -c 'import time; time.sleep(0.2)'; {python} {shlex.quote(str(BARE))} sound"
    assert (done := watch(line=["sh", "-c", script])).status == 0, done.told


@pytest.mark.parametrize(
    "start",
    [
        "os.execve(line[0], line, {})",
        "os.waitpid(os.posix_spawn(line[0], line, {b'PYTHONPATH': b'.'}), 0)",
        "os.environ['PYTHONPATH'] = '.'; os.system(shlex.join(line))",
        "os.environ.clear(); subprocess.run(line)",
        "subprocess.run(line, env={})",
        # As opentelemetry-instrument and ddtrace-run do, it puts a sitecustomize of its own first.
        "os.environ['PYTHONPATH'] = 'agent:' + os.environ['PYTHONPATH']; os.execl(line[0], *line)",
    ],
)
def test_a_child_that_python_starts_is_watched_whatever_its_environment(watch, other_python, start):
    Path("agent").mkdir()
    Path("agent/sitecustomize.py").write_text("print('the agent ran')")
    script = f"import os, shlex, subprocess, sys; line = [sys.executable, {str(BARE)!r}, 'sound']; {start}"
    done = watch(line=[other_python("other"), "-c", script])
    assert (done.status, "the agent ran" in done.printed) == (0, "agent" in start), done.told


GEVENT = """
{first}
from gevent import monkey; monkey.patch_all()
import gevent, time
from concurrent.futures import ThreadPoolExecutor
from bare_programs import encode, new
tok = new()
def repeat(length):
    for _ in range(20):
        encode(tok, length)
        time.sleep(0.005)
list({pool}.map(repeat, (4, 8)))
"""


@pytest.mark.parametrize("first", ["", "import tokenizers, queue"])
@pytest.mark.parametrize(
    ("pool", "status"), [("ThreadPoolExecutor(2)", 0), ("gevent.get_hub().threadpool", 1)]
)
def test_under_gevent_greenlets_pass_and_real_threads_race(watch, app, first, pool, status):
    pytest.importorskip("gevent")
    done = watch(python=app(GEVENT.format(first=first, pool=pool)))
    assert (done.status, "broke down" in done.told) == (status, False), done.told
