"""The user's own texts and calls."""

import codecs
import csv
import gzip
import io
import json
import tracemalloc
from pathlib import Path

import pytest

from tokstress import UsageError, check, render
from tokstress._cli import main
from tokstress._run.inputs import corpus, textfile
from tokstress._subjects import declared

TEXTS = ["Write a poem, please.", "Résumé: café; naïve", 'He said "stop" twice', "Plain words here"]


def table(header=("id", "prompt"), **dialect):
    out = io.StringIO()
    rows = [[number, text][-len(header) :] for number, text in enumerate(TEXTS)]
    csv.writer(out, lineterminator="\n", **dialect).writerows([header, *rows])
    return out.getvalue()


def records(shape):
    return "".join(json.dumps(shape(text), ensure_ascii=False) + "\n" for text in TEXTS)


def chat(text):
    parts = [{"type": "image_url", "image_url": {"url": "x"}}, {"type": "text", "text": text}]
    return [
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "assistant", "tool_calls": []},
        {"role": "assistant", "content": [{"type": "tool_use", "input": {"city": "Oslo"}}]},
    ]


FORMS = {
    "lines.txt": "\n".join(TEXTS),
    "blank-lines": "\n\n" + "  \n\n".join(TEXTS) + "\n",
    "strings.jsonl": records(str),
    "records.jsonl": records(lambda text: {"id": "a1", "Text": text}),
    "records.json": records(lambda text: {"prompt": text}),
    "one-field.jsonl": records(lambda text: {"n": 1, "frage": text}),
    "chats.jsonl": records(lambda text: {"messages": chat(text)}),
    "bare-chats.jsonl": records(chat),
    "batch.jsonl": records(lambda text: {"url": "/v1", "body": {"model": "m", "messages": chat(text)}}),
    "shared.jsonl": records(lambda text: {"conversations": [{"from": "human", "value": text}]}),
    "indented.json": json.dumps([{"text": text} for text in TEXTS], indent=2),
    "wrapped.json": json.dumps({"prompts": TEXTS}),
    "commas.csv": table(),
    "no-last-newline.csv": table().rstrip(),
    "semicolons.CSV": table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t", quotechar=None),
    "quoted.csv": table(("ID", "User_Prompt"), quoting=csv.QUOTE_ALL),
    "hinted.csv": "sep=;\n" + table(delimiter=";"),
    "blank-rows.csv": table(delimiter=";").replace("\n", "\n;\n\n"),
    "joined.csv": table() + "\ufeff" + table(),
    "one-column.csv": table(("text",)),
}
SAVED = {
    "utf-8": str.encode,
    "mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
}


def sampled(name, content, seed=0, **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return corpus.sample(corpus.Source(name, **options), seed)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_corpus_gives_the_same_texts_however_it_was_saved(name):
    clean = sampled("clean.txt", "\n".join(TEXTS)).texts
    assert sorted(clean) == sorted(TEXTS)
    got = {how: sampled(name, save(FORMS[name])).texts for how, save in SAVED.items()}
    assert got == dict.fromkeys(SAVED, clean)


@pytest.mark.parametrize("text", ["one\u2028text", "[1, 2]", "{not json}", "[INST] Hi", "# title", '"Hi"'])
def test_a_plain_text_stays_as_it_is(text):
    assert sampled("c.txt", f"{text}\n").texts == (text,)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Größe", "cp850"),
        ("Größe", "mac-roman"),
        ("It costs £5, or 6 €", "cp1252"),
        ("ждёшь людьми", "cp1251"),
        ("詩を書いてください", "cp932"),
        ("no accent", "utf-16-le"),
        ("no accent", "utf-16-be"),
    ],
)
@pytest.mark.parametrize("lines_above", [0, 2000])
def test_an_encoding_with_no_mark_is_refused_until_it_is_named(text, encoding, lines_above):
    content = ("plain words\n" * lines_above + text + "\n").encode(encoding)
    line = 1 if "utf" in encoding else lines_above + 1
    with pytest.raises(UsageError, match=rf"c\.txt: line {line} .*--corpus-encoding"):
        sampled("c.txt", content)
    got = sampled("c.txt", content, encoding=encoding)
    assert set(got.texts) - {"plain words"} == {text}
    assert f"read as {encoding}" in got.note


def test_a_byte_order_mark_wins_over_the_named_encoding():
    got = sampled("c.txt", "Größe".encode("utf-8-sig"), encoding="cp1252")
    assert (got.texts, "cp1252" in got.note) == (("Größe",), False)


def test_utf_16_is_not_garbled_when_the_user_names_a_code_page():
    with pytest.raises(UsageError, match="has a NUL"):
        sampled("c.txt", "Größe".encode("utf-16-le"), encoding="cp1252")


@pytest.mark.parametrize(
    ("name", "content", "form"),
    [
        ("c.txt", FORMS["records.jsonl"], "jsonl"),
        ("c.log", FORMS["indented.json"], "json"),
        ("c.jsonl", FORMS["indented.json"], "json"),
        ("excel.txt", table(delimiter="\t").encode("utf-16"), "csv"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_whose_suffix_misleads_is_refused_until_its_format_is_named(name, content, form):
    with pytest.raises(UsageError, match=rf"--corpus-format (\w+ or )?{form}"):
        sampled(name, content)
    assert sorted(sampled(name, content, format=form).texts) == sorted(TEXTS)


def test_a_cell_may_span_lines():
    assert sampled("c.csv", 'id,text\r\n1,"two\r\n\r\nlines"\r\n').texts == ("two\n\nlines",)


@pytest.mark.parametrize(
    ("name", "content", "field"),
    [
        ("c.csv", table(("text", "Frage")), "frage"),
        ("c.csv", table().partition("\n")[2], "2"),
        ("c.jsonl", records(lambda text: {"text": "other", "frage": text}), "frage"),
    ],
)
def test_a_field_can_be_named(name, content, field):
    assert sorted(sampled(name, content, field=field).texts) == sorted(TEXTS)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.txt", "\n \n", "holds no text"),
        ("c.jsonl", '"one"\n{"text": "tw', "line 2 is not valid JSON"),
        ("c.jsonl", '{"a": "x", "b": "y"}', "name one of 'a', 'b' with --corpus-field"),
        ("c.jsonl", '{"text": "x"}\n{"id": "y"}', "line 2 has no field"),
        ("c.jsonl", '{"text": 7}', "line 1 has 7 where a text should be"),
        ("c.jsonl", '{"messages": [{"role": "user", "txt": "x"}]}', "line 1 has no text among 'role', 'txt'"),
        ("c.json", '\n[\n"one",\n{"text": 7}]', "item 2 of the array on line 2 has 7"),
        ("c.json", '[\n"one",\n"two" "three"]', "line 3 is not valid JSON"),
        ("c.json", '```json\n["one"]\n```', "line 1 is not valid JSON: Expecting value at '```json'"),
        ("c.json", "[" * 100_000, "line 1 has JSON that Python cannot load"),
        ("c.txt", "é\n".encode() + "é and more words\n".encode("cp1252"), "line 2 is not valid UTF-8"),
        ("c.txt", "one\n".encode("utf-8-sig") + "appended\n".encode("utf-16-le"), "line 2 has a NUL"),
        ("c.txt", "one two".encode("utf-16")[:-1], "is cut short"),
        ("c.txt.gz", gzip.compress(b"one", mtime=0), "a .gz file is not plain text"),
        ("c.bin", bytes(range(256)), "as binary files"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_an_unclear_or_damaged_corpus_is_refused_with_the_cause(name, content, words):
    with pytest.raises(UsageError) as refusal:
        sampled(name, content)
    assert words in str(refusal.value)
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--corpus-format=jsonlines", "must be one of lines, jsonl, json, csv, tsv"),
        ("--corpus-encoding=ansi-1", "unknown --corpus-encoding 'ansi-1'"),
        ("--corpus-encoding=base64", "unknown --corpus-encoding 'base64'"),
        ("--corpus-delimiter=::", "must be ',', ';', '|' or tab"),
        ("--corpus-skip-lines=-1", "0 or more"),
        ("--corpus-field=text", "give --corpus-format"),
        ("--corpus=gone.txt", "gone.txt: cannot read it: No such file"),
        ("--corpus=.", "it is a folder"),
    ],
)
def test_a_bad_corpus_option_exits_2(capsys, flag, words):
    Path("c.txt").write_text("one\n")
    assert main(["check", "--corpus=c.txt", flag]) == 2
    assert words in capsys.readouterr().err


AWKWARD = "My export\nprice, net;frage\n1,5;Größe\n".encode("cp850")
SETTLED = {"format": "csv", "encoding": "cp850", "delimiter": ";", "field": "frage", "skip-lines": 1}
NOTE = "corpus: 1 of 1 text in c.txt (CSV, column 'frage'; read as cp850)"


@pytest.mark.parametrize("way", ["command", "configuration", "library", "pytest"])
def test_the_corpus_options_work_however_a_check_is_started(way, pytester):
    Path("c.txt").write_bytes(AWKWARD)
    options = {"corpus": "c.txt", "budget": 0.01, **{f"corpus-{key}": e for key, e in SETTLED.items()}}
    flags = [
        f"{key}={value}" for key, value in {**options, "scenario": "race.tokenize", "json": "r.json"}.items()
    ]
    if way == "command":
        main(["check", *(f"--{each}" for each in flags)])
    elif way == "configuration":
        lines = [f"{key} = {json.dumps(value)}" for key, value in options.items()]
        Path("pyproject.toml").write_text("\n".join(["[tool.tokstress]", *lines]))
        main(["check", "--scenario=race.tokenize", "--json=r.json"])
    elif way == "library":
        keywords = {key.replace("-", "_"): value for key, value in options.items()}
        check(scenarios="race.tokenize", json="r.json", **keywords)
    else:
        pytester.runpytest_subprocess("--tokstress=builtin:bpe", *(f"--tokstress-{each}" for each in flags))
    assert NOTE in json.loads(Path("r.json").read_text())["notes"]


def test_a_file_past_the_size_limit_is_refused_unread():
    with open("huge.txt", "wb") as sparse:
        sparse.truncate(corpus.LARGEST_FILE + 1)
    with pytest.raises(UsageError, match="the limit is 2,048 MiB"):
        corpus.sample(corpus.Source("huge.txt"), 0)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.txt", lambda: "one\n" + "x" * (textfile.LONGEST_LINE + 1), "line 2 is too long"),
        ("c.json", lambda: "[\n" + f'"{"x" * 1000}",\n' * 17_000, "--corpus-format jsonl"),
        ("c.csv", lambda: 'id,text\n1,"' + f"{'x' * 1000}\n" * 17_000, "line 2 has a quote that does not"),
        ("c.csv", lambda: "word," * 100_000, "no column is clearly the text"),
        ("c.jsonl", lambda: json.dumps({f"k{n}": "" for n in range(100_000)}), "no field"),
    ],
)
def test_a_vast_line_or_value_is_refused_in_few_words(name, content, words):
    with pytest.raises(UsageError, match=words) as refusal:
        sampled(name, content())
    assert len(str(refusal.value)) < 1000


def test_the_sample_depends_on_the_seed_and_not_on_the_order():
    lines = [f"text number {number}\n" for number in range(2000)]
    first = sampled("c.txt", "".join(lines))
    assert first.note == "corpus: 100 of 2,000 texts in c.txt (one to a line)"
    assert sampled("c.txt", "".join(reversed(lines))) == first
    assert len(set(sampled("c.txt", "".join(lines), seed=1).texts) & set(first.texts)) < 20


def test_the_sample_is_the_one_that_stored_baselines_were_measured_on():
    texts = sampled("c.txt", "".join(f"text number {number}\n" for number in range(2000))).texts
    assert (texts[0], texts[-1]) == ("text number 1453", "text number 722")


@pytest.mark.parametrize(
    ("name", "header", "line"), [("c.txt", "", "{}"), ("c.jsonl", "", '"{}"'), ("c.csv", "text\n", '"{}"')]
)
def test_memory_does_not_grow_with_the_corpus(name, header, line):
    peaks = []
    for size in (1000, 10_000):
        Path(name).write_text(header + "".join(line.format(f"text {n} " * 30) + "\n" for n in range(size)))
        tracemalloc.start()
        corpus.sample(corpus.Source(name), 0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_a_fault_that_only_the_users_text_brings_on_is_found(run, subject):
    target = subject("own:RemembersOrders")
    assert run(target, "stress.sequence").passed
    report = run(target, "stress.sequence", texts=(*TEXTS, "ORDER-7741 is late"))
    assert "_order left over" in report.findings[0].cause


def test_odd_and_long_texts_raise_no_false_alarm(run):
    texts = (*TEXTS, "\ud800 alone", "\0", "long " * (corpus.LONGEST_TEXT // 5))
    report = run("builtin:bpe", "stress.threads", strategy="queue", texts=texts)
    assert report.passed, render(report)


def test_a_method_is_listed_as_never_called_until_it_is_declared(run, subject):
    undeclared = run(subject("own:RacyAct"), "race.discovered")
    assert (undeclared.passed, undeclared.unexercised) == (True, ("load_ids", "reset_statistics"))
    assert "Public methods never called: load_ids, reset_statistics" in render(undeclared)
    report = run(subject("own:RacyAct"), "race.discovered", calls=("wrapper.load_ids(text, limit=4)",))
    assert ([e.cause for e in report.findings], report.unexercised) == (
        ["RacyAct._text"],
        ("reset_statistics",),
    )


def test_a_wrapper_with_nothing_but_declared_calls_is_checked_on_them(run, subject):
    report = run(subject("own:OnlyCounts"), "race.*", "stress.threads", calls=("count_tokens(text)",))
    assert (report.verdict, report.unexercised) == ("pass", ()), render(report)


@pytest.mark.parametrize(
    ("call", "words"), [("lod_ids(text)", "did you mean 'load_ids'"), ("load_ids(text)", "raises even alone")]
)
def test_a_declared_call_that_cannot_be_made_is_bad_input(run, subject, call, words):
    with pytest.raises(UsageError, match=words):
        run(subject("own:RacyAct"), "race.discovered", calls=(call,))


@pytest.mark.parametrize(
    "source", ["count", "a().count(text)", "count(open('x'))", "count(*texts)", "f(b'')"]
)
def test_a_declared_call_is_read_and_never_run(source):
    with pytest.raises(UsageError):
        declared.methods_of(source)
