"""The user's file of requests: how it is found, read and refused."""

import json
import re
import textwrap
from pathlib import Path

import pytest

import tokstress
from tokstress import UsageError, render
from tokstress._core.settings import Waiver

GOOD = "def request_count(service, text):\n    return service.count(text)\n"
THINKING = "tokstress_scenarios.controls.requests.thinking"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def count(service, text): ...", "no function named request_"),
        ("def change_it(service): ...", "no function named request_"),
        ("def request_a(service, size): ...", "the parameter 'size' of request_a: it has no annotation"),
        ("def request_a(service, size: 'Missing'): ...", "the parameter 'size' of request_a: name 'Missing'"),
        ("class A:\n  def __init__(self, x): ...\ndef request_a(s, a: A): ...", "parameter 'a'"),
        ("def request_a(): ...", "must take the subject as its first parameter"),
        (GOOD + "def setup(service):\n    raise OSError('no port')", "setup raised: OSError: no port .*py:4"),
        (GOOD + "async def setup(service):\n    await service.start()", "setup raised: AttributeError"),
        (GOOD + "def teardown(service):\n    1 / 0", "teardown raised: ZeroDivisionError"),
        (GOOD + "import time\ndef setup(service):\n    time.sleep(99)", "setup or teardown .* stood still"),
        ("def request_a(service, text):\n    return service.cuont(text)", "no request .* returns.*cuont"),
        ("def request_a(service text): ...", "cannot import my_requests.py: SyntaxError"),
    ],
)  # fmt: skip
def test_a_bad_file_is_refused_with_its_cause(check, file, subject, source, cause):
    with pytest.raises(UsageError, match=cause):
        check(subject("requested:Counter"), file(source), timeout=1)


def test_the_command_exits_2_on_a_bad_file_and_on_a_missing_one(command, file, subject):
    done = command("check", subject("requested:Counter"), "--requests", file("def request_a(s, n): ..."))
    assert (done.returncode, "the parameter 'n'" in done.stderr) == (2, True)
    done = command("check", subject("requested:Counter"), "--requests", "nowhere.py")
    assert (done.returncode, "no such file of requests: 'nowhere.py'" in done.stderr) == (2, True)


def test_each_parameter_gets_values_that_suit_it_and_teardown_follows_setup(check, file, subject, tmp_path):
    notes = tmp_path / "notes"
    requests = file(f"""
        import os
        from typing import Literal
        from requested import Order, Side
        os.environ["NOTES"] = {str(notes)!r}
        open(os.environ["NOTES"], "a").close()

        def setup(it): it.note("setup")
        async def teardown(it): it.note("teardown")

        def request_named(it, texts, messages, ids, tokens, image):
            kinds = [type(each).__name__ for each in (texts, messages, ids, tokens)]
            it.note("named", *kinds, image.dtype, image.shape[2])

        def request_drawn(it, order: Order, stop: Literal[None, "."], sizes: tuple[int, bool], extra=5):
            it.note("drawn", type(order.text).__name__, order.side.name, stop, type(sizes).__name__, extra)
    """)
    assert check(subject("requested:Recorder"), requests, "requests.repeat").passed
    lines = notes.read_text().splitlines()
    assert {each for each in lines if each.startswith("named")} == {"named list list list list uint8 3"}
    drawn = (each.split()[1:] for each in lines if each.startswith("drawn"))
    columns = [set(each) for each in zip(*drawn, strict=True)]
    assert columns == [{"str"}, {"LEFT", "RIGHT"}, {"None", "."}, {"tuple"}, {"5"}]
    assert lines.count("teardown") >= lines.count("setup") - 4 > 10  # the last few tries are only stopped


def test_no_other_method_is_called(check, file):
    Path("service.py").write_text(
        textwrap.dedent("""
        class Service:
            def count(self, text): return len(text)
            def encode(self, text): __import__("os")._exit(3)
            def describe(self, text): __import__("os")._exit(3)
        """)
    )
    report = check("service.py:Service", file(GOOD), "*", transports=("deepcopy",))
    assert report.passed, render(report)
    passed = {each.scenario.partition(".")[0] for each in report.results if each.verdict == "pass"}
    assert passed == {"requests", "pickle", "stress"}


def test_a_request_that_always_raises_is_told_of(check, file, subject):
    requests = file(GOOD + "def request_typo(service, text):\n    return service.cuont(text)")
    report = check(subject("requested:Locked"), requests, "requests.repeat")
    assert [each for each in report.notes if "request_typo raises even alone" in each and "cuont" in each]


def test_a_file_named_like_a_package_hides_nothing(check, file, subject):
    Path("ci").mkdir()
    requests = file("import pydantic\npydantic.BaseModel\n" + GOOD, "ci/pydantic.py")
    assert check(subject("requested:Locked"), requests, "requests.repeat").passed


def test_a_service_that_cannot_be_pickled_fails_only_if_a_transport_is_named(check, requested):
    asked = check(f"{requested}:Locked", requested, "pickle.deep*")
    assert asked.verdict == "fail"
    unasked = check(f"{requested}:Locked", requested, "*.deepcopy", "requests.repeat")
    assert (unasked.verdict, [each.verdict for each in unasked.results]) == ("pass", ["pass", "skipped"])


def test_the_library_and_the_configuration_take_requests(command, file):
    target = f"{THINKING}:KeepsThePhaseOnSelf"
    report = tokstress.check(target, requests=THINKING, scenarios="requests.overlap")
    assert [each.cause for each in report.findings] == ["KeepsThePhaseOnSelf.is_thinking"]
    file(f"from {THINKING} import request_stream")
    Path("pyproject.toml").write_text(
        f'[tool.tokstress]\nscenarios = ["requests.overlap"]\n'
        f'[[tool.tokstress.subjects]]\ntarget = "{target}"\nrequests = "my_requests.py"\n'
    )
    Path("below").mkdir()
    done = command("check", cwd="below")
    assert (done.returncode, report.findings[0].id in done.stdout) == (1, True), done


def test_pytest_takes_requests(pytester):
    options = ["--tokstress", f"{THINKING}:KeepsThePhaseOnSelf", "--tokstress-requests", THINKING]
    result = pytester.runpytest_subprocess("-m", "stress", *options, "--tokstress-scenario", "requests.*")
    result.assert_outcomes(passed=1, failed=2)


def test_a_subject_that_cannot_be_driven_gets_a_file_that_works_as_it_is(check, run, file):
    target = "tokstress_scenarios.controls.requests.batching:AnswersACancelledCaller"
    with pytest.raises(UsageError) as refusal:
        run(target, "stress.sequence")
    source = str(refusal.value).partition("\n\n")[2]
    report = check(target, file(source), "requests.cancel")
    assert [each.cause for each in report.findings] == ["InvalidStateError in _deliver"]


@pytest.mark.full
def test_bench_times_each_request(command, requested):
    done = command("bench", f"{requested}:Locked", "--requests", requested, "--budget", 4, "--json", "r.json")
    assert done.returncode == 0, done
    assert "request_count()" in json.dumps(json.loads(Path("r.json").read_text())["measurements"])


@pytest.mark.full
def test_the_gate_sees_a_request_become_slower(command, requested):
    options = ["--requests", requested, "--scenario", "requests.repeat", "--transport", "none"]
    done = command(
        "gate", "--candidate", f"{requested}:Slower", "--baseline", f"{requested}:Counter", *options
    )
    assert done.returncode == 1, done
    assert re.search(r"FAIL gate.speed(.|\n)*request_count\(\)", done.stdout)


def test_a_waiver_lets_its_fault_pass_and_no_other(check, file):
    target = f"{THINKING}:KeepsThePhaseOnSelf"
    requests = file(
        f"from {THINKING} import request_stream\ndef request_sort(parser, text):\n  return len(text)"
    )
    [finding] = check(target, requests, "requests.overlap").findings
    waiver = Waiver(finding=finding.id, reason="known", expires="2999-01-01")
    [result] = check(target, requests, "requests.overlap", waivers=(waiver,)).results
    assert (result.verdict, [each.finding.id for each in result.waived]) == ("pass", [finding.id])


def test_the_one_string_among_many_that_takes_another_path_is_tried(check, run, file):
    service = file(
        """
        import dataclasses
        from tokstress.scenarios import builtin_tokenizer

        @dataclasses.dataclass
        class Order:
            text: str
            tokens: int = 4
            size: str = "a"
            colour: str = "b"

        class Service:
            def __init__(self):
                self.tokenizer, self.mark = builtin_tokenizer(), 0

            def price(self, order: Order):
                known = order.size in ("s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11")
                if order.colour == "violet":
                    self.mark = 1
                return [len(self.tokenizer.encode(order.text)), order.tokens + 1, known, self.mark]

        def request_price(service, order: Order):
            return service.price(order)
        """,
        "service.py",
    )
    for report in (run("service.py:Service", "stress.sequence"), check("service.py:Service", service)):
        assert [each.cause for each in report.findings][:1] == ["Service.mark left over"], render(report)
