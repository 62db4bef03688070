"""A report keeps the program's name, and nothing else that could be a secret."""

import sys
from pathlib import Path

import pytest

from tokstress._watch.privacy import Privacy, program_name

BARE = Path(__file__).parents[1] / "subjects/bare_programs.py"
KEY = "swordfish"
VIEWS = ["--html", "r.html", "--junit", "r.xml", "--markdown", "r.md"]


@pytest.fixture(autouse=True)
def _a_server():
    Path("serve").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{BARE}" races "$2" "$TOKEN"\n')
    Path("serve").chmod(0o755)


@pytest.mark.parametrize("line", [["./serve", "--api-key", KEY], ["env", f"TOKEN={KEY}", "./serve"]])
def test_a_key_in_the_command_is_in_no_report_even_as_the_name_of_a_thread(watch, line):
    done = watch("", "--verbose", *VIEWS, line=line)
    assert (done.status, done.report["subject"]["target"]) == (1, "serve"), done.told
    for text in (done.told, *(Path(name).read_text() for name in ("r.json", *VIEWS[1::2]))):
        assert KEY not in text


@pytest.mark.parametrize("line", [[f"TOKEN=a/{KEY}", "./serve"], [f"./serve --api-key {KEY}"]])
def test_a_command_that_cannot_be_run_is_not_quoted(watch, line):
    done = watch(line=line)
    assert (done.status, KEY in done.told + str(done.report)) == (2, False)


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [
        (["-u", "-X", "dev", BARE, KEY], " bare_programs.py"),
        (["-m", "uvicorn", KEY], " uvicorn"),
        (["-c", KEY], ""),
        ([f"-uc{KEY}", BARE], ""),
        (["-", KEY], ""),
        ([KEY], ""),
    ],
)
def test_of_pythons_arguments_only_the_script_or_module_is_kept(arguments, kept):
    assert program_name([sys.executable, *map(str, arguments)]) == Path(sys.executable).name + kept


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [("MainThread", True), ("indexer-2", True), ("user-sk-9fQ2xL7pA1", False), ("ann@example.com", False)],
)
def test_a_thread_keeps_its_name_only_if_that_is_plain_words(name, is_kept):
    [call] = Privacy([], keep_text=False).cleaned({"calls": [{"thread": name}]})["calls"]
    assert call["thread"] == name * is_kept


def test_a_tokenizers_folder_is_left_out_if_it_was_an_argument():
    privacy = Privacy([f"--model=/models/{KEY}", "org/gpt2"], keep_text=False)
    names = [f"/models/{KEY}/tokenizer", "/models/public", "org/gpt2", f"https://me:{KEY}@example.com/x"]
    kept = [privacy.cleaned({"made": {"name": each}})["made"]["name"] for each in names]
    assert kept == ["", "/models/public", "org/gpt2", ""]


def test_the_message_of_an_error_in_watching_is_not_kept(watch, app):
    program = app(
        "import bare_programs\n"
        "class Length(int):\n"
        "    def __repr__(self): raise ValueError(sys.argv[1])\n"
        "print(len(bare_programs.encode(bare_programs.new(), Length(4))))\n"
    )
    done = watch(python=[*program, KEY])
    assert (done.status, done.printed) == (3, "4\n")
    assert ("broke down: ValueError" in done.told, KEY in done.told + str(done.report)) == (True, False)


def test_under_pytest_a_finding_names_its_test_without_the_parameters(pytester):
    pytester.makepyfile(
        bare_programs=BARE.read_text(),
        test_it="import bare_programs, pytest\n"
        f"@pytest.mark.parametrize('key', ['{KEY}'])\ndef test_mine(key): bare_programs.races()",
    )
    result = pytester.runpytest_subprocess("--tokstress-watch", "--tokstress-json=r.json")
    report = (pytester.path / "r.json").read_text()
    assert (result.ret, "In the test test_it.py::test_mine[...]" in report) == (1, True)
    assert KEY not in report + str(result.stdout)
