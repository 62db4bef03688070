"""Scenario plugins, and our pytest plugin."""

import os
import textwrap

import pytest


def install(folder, source, entry="[tokstress.scenarios]\ntheirs = theirs\n"):
    (folder / "theirs.py").write_text(textwrap.dedent(source))
    info = folder / "theirs-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry)
    return {**os.environ, "PYTHONPATH": str(folder)}


def test_a_third_partys_scenario_is_found_through_its_entry_point(command, tmp_path):
    environment = install(
        tmp_path,
        '''
        from tokstress.scenarios import Race, scenario

        @scenario("race.pairs")
        def pairs(tok):
            """A pair of texts is encoded beside a call that truncates."""
            yield Race(tok.encoding(tok.text, tok.other_text), tok.encoding(tok.text, max_length=4))
        ''',
    )
    assert "A pair of texts" in command("list", env=environment).stdout
    assert command("check", "--scenario", "race.pairs", env=environment).returncode == 1


def test_a_plugin_that_cannot_load_is_an_error_and_not_a_pass(command, tmp_path):
    environment = install(tmp_path, "import no_such_module")
    line = ("check", "--strategy", "lock", "--scenario", "race.tokenize", "--scenario", "plugin.*")
    done = command(*line, env=environment)
    assert done.returncode == 3
    assert "no_such_module" in done.stdout


@pytest.mark.parametrize("group", ["subjects", "transports"])
@pytest.mark.parametrize("source", ["import no_such_module", "class Mine: pass"])
@pytest.mark.full(but=1)
def test_a_seam_that_cannot_load_stops_the_run(command, tmp_path, group, source):
    environment = install(tmp_path, source, f"[tokstress.{group}]\ntheirs = theirs:Mine\n")
    done = command("check", "--strategy", "lock", "--scenario", "race.tokenize", env=environment)
    assert (done.returncode, "cannot load the plugin theirs:Mine" in done.stderr) == (2, True), done.stdout


@pytest.mark.parametrize(
    ("carry", "words"),
    [
        ("raise OSError('no cluster')", "fails whatever it carries"),
        ("return True", "must return what the task"),
    ],
)
@pytest.mark.full(but=1)
def test_a_broken_transport_neither_passes_nor_blames_the_subject(command, tmp_path, carry, words):
    source = f"""
        from tokstress.plugins import Transport

        class Mine(Transport):
            name, description = "mine", "ours"

            def carry(self, subject, task):
                {carry}
        """
    environment = install(tmp_path, source, "[tokstress.transports]\ntheirs = theirs:Mine\n")
    done = command("check", "--scenario", "pickle.mine", env=environment)
    assert (done.returncode, words in done.stdout) == (3, True), done.stdout


@pytest.mark.parametrize("workers", [(), ("-n", "2")])
@pytest.mark.full(but=1)
def test_one_option_gives_a_test_for_each_scenario_and_subject(pytester, workers):
    pytester.makepyfile("def test_of_their_own(): assert False")
    result = pytester.runpytest_subprocess(
        *("-m", "stress", "--strict-markers", "--tokstress", "builtin:wordpiece", *workers),
        *("--tokstress-strategy", "none", "--tokstress-strategy", "queue"),
        *("--tokstress-scenario", "race.truncation", "--tokstress-scenario", "race.chat-template"),
    )
    result.assert_outcomes(failed=1, passed=1, skipped=2)
    result.stdout.fnmatch_lines(["*B changed backend.truncation*", "*Replay: tokstress replay*"])


def test_nothing_but_skips_is_not_a_green_pytest_run(pytester):
    line = ("--tokstress", "builtin:unigram", "--tokstress-scenario", "race.chat-template")
    assert pytester.runpytest_subprocess(*line).ret == pytest.ExitCode.TESTS_FAILED


def test_a_bad_target_is_a_usage_error_in_pytest(pytester):
    assert pytester.runpytest_subprocess("--tokstress", "builtin:nope").ret == pytest.ExitCode.USAGE_ERROR


def test_a_pytest_run_that_does_not_ask_for_us_loads_next_to_nothing(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_modules():
            ours = {name for name in sys.modules if name.startswith("tokstress")}
            assert ours == {"tokstress", "tokstress._pytest_plugin", "tokstress._options"}
            assert not {"transformers", "torch"} & set(sys.modules)
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
