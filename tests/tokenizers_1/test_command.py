"""`--python` and `--against-python`, as docs/migrating.md gives them."""

import sys

import pytest


def test_a_difference_is_found_in_the_new_environment_and_replayed_there(command, new_python, tmp_path):
    sides = ("new_app:TruncatesOnTheLeft", "--python", new_python, "--against", "old_app:Encoder")
    done = command("check", *sides, "--scenario", "parity.options", "--json", tmp_path / "report.json")
    assert (done.returncode, "FAIL parity.options" in done.stdout) == (1, True), done.stdout + done.stderr
    done = command("replay", tmp_path / "report.json")
    assert (done.returncode, "showed again" in done.stdout) == (1, True), done.stdout + done.stderr


@pytest.mark.full
def test_with_tokstress_in_the_new_environment_the_reference_is_the_same_target_in_the_old(
    under, without_transformers
):
    line = ("-m", "tokstress", "check", "unigram", "--against-python", sys.executable)
    done = under(without_transformers, *line, "--scenario", "parity.options")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "the reference ran with transformers" in done.stdout
