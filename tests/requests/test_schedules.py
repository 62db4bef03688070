"""What the runner finds in whole requests, and what it lets pass."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tokstress import render
from tokstress._core.programs import Run
from tokstress._plans.programs.trials import Trials
from tokstress._processes.lab import Lab
from tokstress._run import replay
from tokstress._run.reports import storage
from tokstress._run.session import references_for

REPORTS = Path(__file__).parents[1] / "subjects/reports"
CAUSES = {
    "stale_prefix_cache": ("requests.repeat", "Broken._blocks left over"),
    "failed_batch": ("requests.repeat", "ValueError in _provider"),
    "cancel_cascade": ("requests.cancel", "Broken._stop left by a request that was cut short"),
    "abandoned_stream": ("requests.cancel", "Broken._free left by a request that was cut short"),
    "params_after_an_error": ("requests.repeat", "Broken._params left over"),
    "pending_for_ever": ("requests.cancel", "Broken._pending left by a request that was cut short"),
    "poisoned_config": ("requests.repeat", "Broken._models left over"),
    "reload_beside_requests": ("requests.overlap", "Broken._by_name"),
    "shared_output_queue": ("requests.overlap", "Queue.queue"),
    "tool_call_buffer": ("requests.overlap", "Buffer.pending"),
}


@pytest.mark.full(but=2)
@pytest.mark.parametrize("name", CAUSES)
def test_a_public_report_is_caught_for_its_cause_and_its_fix_passes(check, name):
    file, (scenario, cause) = f"{REPORTS / name}.py", CAUSES[name]
    report = check(f"{file}:Broken", file, scenario, timeout=1)
    assert [each for each in report.findings if cause in each.cause], render(report)
    fixed = check(f"{file}:Fixed", file, scenario)
    assert fixed.passed, render(fixed)


@pytest.mark.full(but=1)
@pytest.mark.parametrize("name", CAUSES)
def test_its_script_needs_no_tokstress_and_passes_once_it_is_fixed(check, command, name):
    file = f"{REPORTS / name}.py"
    report = check(f"{file}:Broken", file, CAUSES[name][0], timeout=1)
    done = command("replay", report.path, "--script", "show.py", "--timeout", 1)
    assert "It was run, and exits 1" in done.stdout, done
    script = Path("show.py").read_text()
    assert "import tokstress" not in script
    Path("show.py").write_text(script.replace(".Broken()", ".Fixed()"))
    assert subprocess.run([sys.executable, "show.py"], check=False).returncode == 0


@pytest.mark.full(but=1)
@pytest.mark.parametrize("name", ["Polls", "RefusesWhenBusy", "BatchesOnAThread", "Locked"])
def test_a_sound_service_passes(check, requested, name):
    report = check(f"{requested}:{name}", requested, "requests.overlap")
    assert report.passed, render(report)


def test_a_race_in_the_tokenizer_is_two_calls_and_one_switch_and_the_printed_cure_ends_it(
    check, requested, file
):
    [finding] = check(f"{requested}:Counter", requested, "requests.overlap").findings
    [program] = finding.plan.programs
    assert (finding.cause, len(program.actors), len(program.schedule)) == ("backend.truncation", 2, 2)
    assert not program.after
    source = f"""
        import sys
        import tokstress.wrappers
        sys.path.append({str(Path(requested).parent)!r})
        from requested import Counter

        def make():
            service = Counter()
            {finding.cure}
            return service
    """
    file(source, "cured.py")
    report = check("cured.py:make", requested, "requests.overlap")
    assert report.passed, render(report)


def test_a_wait_of_a_minute_runs_out_at_once(check, requested):
    report = check(f"{requested}:SharesAfterAWait", requested, "requests.overlap")
    [finding] = report.findings
    assert "its wait times out" in render(report)
    assert (finding.deterministic, finding.cure.startswith("when a wait")) == (True, True)


@pytest.mark.full
def test_so_does_one_on_the_event_loop(check, requested, file):
    requests = file("async def request_label(it, text):\n    return await it.label(text)")
    report = check(f"{requested}:GoesOnAfterWaitFor", requests, "requests.overlap")
    assert "its wait times out" in render(report)
    assert [each.cause for each in report.findings] == ["GoesOnAfterWaitFor.prefix"]


def test_a_request_that_races_with_its_own_threads_is_caught(check, requested):
    report = check(f"{requested}:RacesWithItself", requested, "requests.overlap")
    assert [(each.cause, each.deterministic) for each in report.findings] == [("RacesWithItself.total", True)]


def test_a_schedule_of_tasks_and_threads_runs_the_same_way_each_time(check, server):
    file = f"{REPORTS}/cancel_cascade.py"
    stored = storage.load(check(f"{file}:Broken", file, "requests.cancel").path)
    [finding] = stored.findings
    with closing(Lab(server, stored.subject)) as lab:
        trials = Trials(references_for(lab), finding.plan.calls)
        runs = [trials.again(finding.plan.programs).run for _ in range(20)]
    assert isinstance(runs[0], Run)
    assert runs == runs[:1] * 20


def test_an_edit_that_only_moves_the_stop_is_no_cure(check, server, requested):
    source = Path(requested).read_text()
    Path("moving.py").write_text(source)
    stored = storage.load(check("moving.py:RacesWithItself", "moving.py", "requests.overlap").path)
    Path("moving.py").write_text("\n" * 40 + source)
    with closing(Lab(server, stored.subject)) as lab:
        again = replay.replay(references_for(lab), stored.findings[0], None)
    assert again.shown or again.moved


@pytest.mark.full(but=1)
@pytest.mark.parametrize(
    ("name", "kind"), [("LockAroundToThread", "wrong-result"), ("PoolThatRunsDry", "hang")]
)
def test_a_cancelled_task_must_not_free_a_lock_too_soon_or_lose_a_copy(check, file, name, kind):
    requests = file("""
        from typing import Literal

        async def request_encode(tok, text, limit: Literal[None, 8]):
            return await tok.encode(text, truncation=limit is not None, max_length=limit)
    """)
    report = check(f"tokstress_scenarios.controls.coroutines:{name}", requests, "requests.cancel", timeout=1)
    assert [each.kind for each in report.findings] == [kind], render(report)
