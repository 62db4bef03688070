import codecs
import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tokstress import UsageError, check
from tokstress._cli import _parser, main
from tokstress._cli.options import configure
from tokstress._core.errors import OutOfBudget
from tokstress._processes.server import Server
from tokstress._run import agenda
from tokstress._run.inputs import configuration, schema

TABLE = """
    [tool.tokstress]
    subjects = [
        "builtin:bpe",
        { target = "builtin:wordpiece", strategies = ["none"], frozen = true, transports = ["none"] },
    ]
    strategies = ["lock", "queue"]
    scenarios = ["race.tokenize"]
    seed = 5
    max-slowdown = 15
"""
WAIVER = '[[tool.tokstress.waivers]]\nfinding = "70240d8a"\nreason = "déjà vu"\nexpires = {}\n'


def write(text, name="pyproject.toml"):
    Path(name).write_text(textwrap.dedent(text), encoding="utf-8")


def planned(*targets, **given):
    return agenda.checks(configuration.find(), targets, given)


def parsed(line):
    configure(options := _parser().parse_args(line.split()))
    return options


def test_a_subjects_own_keys_win_over_the_tables():
    write(TABLE)
    assert [
        (str(c.recipe), c.settings.frozen, c.settings.transports, c.settings.seed) for c in planned()
    ] == [
        ("builtin:bpe [lock]", False, (), 5),
        ("builtin:bpe [queue]", False, (), 5),
        ("builtin:wordpiece", True, ("none",), 5),
    ]
    assert {each.ids for each in planned()} == {("race.tokenize",)}


def test_the_command_line_wins_even_with_a_default_value():
    write(TABLE)
    options = parsed("check builtin:wordpiece --seed 0 --no-frozen --scenario race.padding")
    [only] = planned(options.target, **options.given)
    assert (only.settings.seed, only.settings.frozen, only.ids) == (0, False, ("race.padding",))
    assert only.settings.transports == ("none",)
    assert (parsed("compare builtin:bpe").seed, parsed("compare --no-config").seed) == (5, 0)


def test_the_gate_takes_its_thresholds_from_the_table():
    write(TABLE)
    assert (parsed("gate").max_slowdown, parsed("gate --max-slowdown 5").max_slowdown) == (15, 5)


def test_bare_check_runs_every_subject_into_one_file_that_replay_and_report_take(command):
    write(TABLE.replace('"lock", ', ""))
    done = command("check", "--json", "r.json")
    assert (done.returncode, done.stdout.count("PASSED: 1 pass")) == (1, 1), done.stdout
    assert "FAILED: 1 of 2 passed" in done.stdout
    stored = json.loads(Path("r.json").read_text())
    assert (stored["format"], stored["verdict"], stored["seed"]) == (1, "fail", 5)
    assert [(each["part"], each["verdict"]) for each in stored["results"]] == [(0, "pass"), (1, "fail")]
    replayed = command("replay", "r.json", stored["results"][1]["findings"][0]["id"])
    assert (replayed.returncode, "builtin:wordpiece" in replayed.stdout) == (1, True)
    assert main(["report", "r.json"]) == 1


def test_paths_start_at_the_configuration_wherever_the_command_runs(command, subject, tmp_path):
    Path("own.py").write_text(Path(subject("own:").removesuffix(":")).read_text())
    Path("texts.txt").write_text("one text\n")
    write('[tool.tokstress]\nsubjects = ["own.py:Sound"]\ncorpus = "texts.txt"')
    (tmp_path / "src").mkdir()
    done = command("check", "--scenario", "race.discovered", cwd=tmp_path / "src")
    assert (done.returncode, "1 of 1 text in texts.txt" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize("target", ["own.py:Sound", "own:Sound"])
def test_a_namesake_in_the_current_folder_is_not_checked_in_the_subjects_place(target, monkeypatch):
    write(f'[tool.tokstress]\nsubjects = ["{target}"]')
    Path("tests").mkdir()
    for name in ("own.py", "tests/own.py"):
        write("", name)
    monkeypatch.chdir("tests")
    with pytest.raises(UsageError, match=r"the current folder has another own\.py"):
        planned()


def test_a_server_that_one_subject_gave_up_on_has_no_stale_answer_for_the_next():
    with Server() as server:
        with pytest.raises(OutOfBudget):
            server.bare.ready(0)
        server.bare.ready(200)
        assert not server.bare._requests.poll(0.5)


def test_several_subjects_share_one_budget():
    write(TABLE + "budget = 0.01")
    assert main(["check", "--json", "r.json"]) == 3
    assert [each["verdict"] for each in json.loads(Path("r.json").read_text())["results"]] == [
        "inconclusive"
    ] * 3


def test_the_search_stops_at_the_repositorys_root(tmp_path):
    write(TABLE)
    (tmp_path / "clone/.git").mkdir(parents=True)
    assert configuration.find(tmp_path / "clone").path is None


def test_the_library_reads_no_configuration_unless_told():
    write('[tool.tokstress]\nstrategies = ["lock"]\nscenarios = ["race.tokenize"]\nseed = 5')
    told, untold = check(config="pyproject.toml"), check(scenarios="race.tokenize", budget=0.01)
    assert (str(told.subject), told.seed, told.verdict) == ("builtin:bpe [lock]", 5, "pass")
    assert (str(untold.subject), untold.seed) == ("builtin:bpe", 0)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    ],
)
def test_the_file_is_read_however_an_editor_saved_it(saved):
    Path("pyproject.toml").write_bytes(saved("[tool.tokstress]\nseed = 5\n" + WAIVER.format("2999-01-01")))
    [only] = planned()
    assert (only.settings.seed, only.settings.waivers[0].reason) == (5, "déjà vu")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_encoding_that_would_have_to_be_guessed_is_refused(encoding):
    Path("pyproject.toml").write_bytes(WAIVER.format("2999-01-01").encode(encoding))
    with pytest.raises(UsageError, match=r"pyproject\.toml: line [13] .*; save it as UTF-8"):
        planned()


@pytest.mark.parametrize("day", ["2999-01-31", "'2999-01-31'"])
def test_a_waivers_date_may_be_quoted(day):
    write(WAIVER.format(day) + "up-to = 2")
    [waiver] = planned()[0].settings.waivers
    assert (waiver.expires, waiver.up_to) == ("2999-01-31", (("*", 2),))


def test_another_corpus_does_not_inherit_the_options_of_the_configured_one():
    write('[tool.tokstress]\ncorpus = "a.csv"\ncorpus-field = "frage"\ncorpus-encoding = "cp850"')
    write("Größe", "b.txt")
    assert planned(corpus="b.txt")[0].settings.texts == ("Größe",)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("stratgies = ['lock']", "unknown key 'stratgies' in tool.tokstress; did you mean 'strategies'?"),
        ("max_slowdown = 5", "did you mean 'max-slowdown'?"),
        ("target = 'gpt2'", "did you mean 'subjects'?"),
        ("subjects = [{ target = 'gpt2', frosen = true }]", "in subject 1; did you mean 'frozen'?"),
        ("subjects = [{ target = 'gpt2', seed = 1 }]", "belongs directly under [tool.tokstress]"),
        ("subjects = [{ frozen = true }]", "subject 1 needs target"),
        ("subjects = [{ targt = 'gpt2' }]", "did you mean 'target'?"),
        ("subjects = [' ']", "target in subject 1 must be a string that is not blank"),
        ("subjects = 'gpt2'", "must be a list of one or more targets or tables"),
        ("subjects = [7]", "subject 1 must be a table; got 7"),
        ("subjects = ['gone.py:make']", "no such file: gone.py"),
        ("strategies = 'lock'", 'must be a list of one or more strings, such as ["queue"]; got "lock"'),
        ("strategies = ['lokc']", "did you mean 'lock'?"),
        ("scenarios = ['race.tokenise']", "did you mean 'race.tokenize'?"),
        ("transports = []", "one or more"),
        ("seed = true", "seed in tool.tokstress must be a whole number; got true"),
        ("budget = nan", "a number of seconds above 0"),
        ("frozen = 'false'", "must be true or false"),
        ("max-slowdown = '10%'", "a number of percent"),
        ("calls = ['count(txet)']", "did you mean 'text'?"),
        ("waivers = [{ finding = '70240d8a', reason = 'r' }]", "waiver 1 needs expires"),
        ("waivers = [{ finding = '7024', reason = 'r', expires = 2999-01-01 }]", "the whole id"),
        ("waivers = [{ finding = '70240d8a', reason = ' ', expires = 2999-01-01 }]", "reason in waiver 1"),
        ("waivers = [{ finding = '70240d8a', reason = 'r', expires = '01/02/2999' }]", "must be a date"),
        ("waivers = [{ up-to = 0.3 }]", "up-to in waiver 1 must be a ratio above 1"),
        ("waivers = [{ up-to.batch = '30%' }]", "must be a ratio above 1"),
        ("waivers = [{ ratio = 1.3 }]", "did you mean 'up-to'?"),
        ("waivers = [{ expires = 2999-01-01T00:00:00 }]", "expires in waiver 1 must be a date"),
        ("waivers = [{ expires = '2999-02-30' }]", "expires in waiver 1 must be a date"),
        ("waivers = [{ up-to = inf }]", "must be a ratio above 1"),
        ("waivers = [{ strategy = 'lokc' }]", "strategy in waiver 1: unknown strategy 'lokc'"),
        ("waivers = [{ strategy = 1 }]", "strategy in waiver 1 must be a string"),
        ("[tool.tokstress.waivers]", "must be a list of tables, each under [[tool.tokstress.waivers]]"),
        ("corpus-skip-lines = -1", "must be a whole number of lines"),
        ("timeout = true", "must be a number of seconds"),
        ("device = 'cude'", "did you mean 'cuda'?"),
        ("engine = 'vlm'", "did you mean 'vllm'?"),
        ("seed = ", "is not valid TOML"),
        ("seed =\u00a05", "it has a no-break space"),
        ("[tool.tokstres]", "did you mean [tool.tokstress]?"),
        ("[tokstress]", "did you mean [tool.tokstress]?"),
    ],
)
def test_a_mistake_exits_2_with_one_line_that_names_it(capsys, text, words):
    write(f"[tool.tokstress]\n{text}\n")
    assert main(["check"]) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert words in message


def test_a_broken_file_that_is_not_about_us_is_left_alone():
    Path("pyproject.toml").write_bytes("[project # café\n".encode("cp1252"))
    assert configuration.find().path is None


def test_pydantic_is_not_imported_until_there_is_a_table_to_validate():
    write("[project]")
    script = (
        "import sys, tokstress._pytest_plugin, tokstress._run.inputs.configuration as configuration;"
        "configuration.find(); sys.exit('pydantic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_expired_waiver_is_reported_and_waives_nothing():
    write(WAIVER.format("2001-01-01"))
    [only] = planned()
    assert only.settings.waivers == ()
    assert only.settings.notes == ("the waiver of 70240d8a expired on 2001-01-01, so it waives nothing",)


def test_a_waiver_holds_for_one_subject_alone():
    write(textwrap.dedent(TABLE) + WAIVER.format("2999-01-01"))
    with pytest.raises(UsageError, match="must name its target"):
        planned()
    write(textwrap.dedent(TABLE) + WAIVER.format("2999-01-01") + 'target = "builtin:wordpiece"')
    assert [len(each.settings.waivers) for each in planned()] == [0, 0, 1]
    assert planned("builtin:wordpiece", strategies=["lock"])[0].settings.waivers == ()
    write(textwrap.dedent(TABLE) + WAIVER.format("2999-01-01") + 'target = "gone:make"\nstrategy = "none"')
    assert "is unused: no subject is gone:make" in planned()[0].settings.notes[0]


def test_the_manual_names_every_key_and_its_examples_load():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    keys = [key for model in (schema.Run, schema.Subject, schema.Waiver) for key in schema.keys_of(model)]
    assert [key for key in keys if f"`{key}`" not in page] == []
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        write(example)
        assert configuration.find().path
