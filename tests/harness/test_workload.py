"""The user's own texts and calls."""

import codecs
import csv
import gzip
import io
import json
import tracemalloc
from pathlib import Path

import pytest

from tokstress import UsageError, render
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
    return [{"role": "user", "content": parts}, {"role": "assistant", "content": None, "tool_calls": []}]


FORMS = {
    "lines.txt": "\n".join(TEXTS),
    "blank-lines": "\n\n" + "  \n\n".join(TEXTS) + "\n",
    "strings.jsonl": records(str),
    "records.jsonl": records(lambda text: {"id": "a1", "Text": text}),
    "records.txt": records(lambda text: {"prompt": text}),
    "one-field.jsonl": records(lambda text: {"n": 1, "frage": text}),
    "chats.jsonl": records(lambda text: {"messages": chat(text)}),
    "bare-chats.jsonl": records(chat),
    "batch.jsonl": records(lambda text: {"url": "/v1", "body": {"model": "m", "messages": chat(text)}}),
    "shared.jsonl": records(lambda text: {"conversations": [{"from": "human", "value": text}]}),
    "indented.json": json.dumps([{"text": text} for text in TEXTS], indent=2),
    "pasted.jsonl": f"```json\n{records(str)}```\n",
    "commas.csv": table(),
    "semicolons.CSV": table(delimiter=";"),
    "tabs.txt": table(delimiter="\t"),
    "quoted.csv": table(("ID", "User Prompt"), quoting=csv.QUOTE_ALL),
    "hinted.csv": "sep=;\n" + table(delimiter=";"),
    "titled.csv": "Prompts\nExported in May, by us\n\n" + table(delimiter=";").replace("\n", "\n;\n"),
    "padded-title.csv": "Prompts,\n,\n" + table(),
    "aligned.csv": "prompt , id\n" + "".join('"{}"  , 1\n'.format(e.replace('"', '""')) for e in TEXTS),
    "joined.csv": table() + table(),
    "one-column.csv": table(("text",)),
    "titled-column.csv": "Support prompts\n\n" + table(("text",)),
    "unquoted-column.csv": "\n".join(["text", *TEXTS]),
    "headless.csv": table(("text",)).partition("\n")[2],
}
SAVED = {
    "utf-8": str.encode,
    "mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "unmarked-utf-16": lambda text: text.encode("utf-16-be"),
    "cp1252": lambda text: text.encode("cp1252"),
}


def sampled(name, content, seed=0, field=None):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return corpus.sample(name, seed, field)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_corpus_gives_the_same_texts_however_it_was_saved(name):
    clean = sampled("clean.txt", "\n".join(TEXTS)).texts
    assert sorted(clean) == sorted(TEXTS)
    got = {how: sampled(name, save(FORMS[name])).texts for how, save in SAVED.items()}
    assert got == dict.fromkeys(SAVED, clean)


@pytest.mark.parametrize(
    "text", ["a\0 stray NUL in a text", "one\u2028text", "[1, 2]", "{not json}", "# title"]
)
def test_a_plain_text_stays_as_it_is(text):
    assert sampled("c.txt", f"{text}\n").texts == (text,)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("mały", "cp1250"),
        ("Příliš žluťoučký kůň", "cp1250"),
        ("ждёшь людьми", "cp1251"),
        ("詩を書いてください。今日の天気は", "cp932"),
        ("ačiū už žinutę", "cp1257"),
        ("it\u2019s fine", "cp1252"),
        ("Perché è così?", "cp1252"),
        ("It costs £5, or 6 €", "cp1252"),
        ("Grüße aus München", "cp1252"),
        ("\x1b[31mcafé\x1b(B", "utf-8"),
    ],
)
@pytest.mark.parametrize("above", [0, 20_000])
def test_a_code_page_is_read_as_itself_and_the_note_names_it(text, encoding, above):
    got = sampled("c.txt", ("plain words\n" * above + text + "\n").encode(encoding))
    assert set(got.texts) - {"plain words"} == {text}
    assert (encoding[-3:] in got.note.partition("taken for ")[2]) == (encoding != "utf-8")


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
        ("c.csv", table(("id", "frage")), "the first row has 'id', 'frage'. Give --corpus-field"),
        ("c.csv", "Prompts\n" + table(("id", "die Frage")), "the first row has 'id', 'die Frage'"),
        ("c.csv", "id,text\n1,one\n2,two, three\n", "line 3 has more cells than the header"),
        ("c.csv", 'id,text\n1,"one\n2,two\n', "line 2 has a quote that does not close"),
        ("c.jsonl", '"one"\n{"text": "tw', "line 2 is not whole JSON"),
        ("c.jsonl", '{"a": "x", "b": "y"}', "name one of 'a', 'b' with --corpus-field"),
        ("c.jsonl", '{"text": "x"}\n{"id": "y"}', "line 2 has no field"),
        ("c.jsonl", '{"text": 7}', "line 1 has 7 where a text should be"),
        ("c.txt", "é\n".encode() + "é and more words\n".encode("cp1252"), "line 2, is not UTF-8"),
        ("c.txt", "one two".encode("utf-16")[:-1], "is cut short"),
        ("c.txt.gz", gzip.compress(b"one", mtime=0), "compressed with gzip"),
        ("c.txt", "詩を書いてください\n".encode("cp932"), "its encoding is unclear"),
        ("c.bin", bytes(range(256)), "not a text file"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_an_unclear_or_damaged_corpus_is_refused_with_the_cause(name, content, words):
    with pytest.raises(UsageError) as refusal:
        sampled(name, content)
    assert words in str(refusal.value)
    assert name in str(refusal.value)


def test_past_the_limits_a_corpus_is_refused():
    with open("huge.txt", "wb") as sparse:
        sparse.truncate(corpus.LARGEST + 1)
    with pytest.raises(UsageError, match="the limit is 2,048 MiB"):
        corpus.sample("huge.txt", 0)
    with pytest.raises(UsageError, match="line 2, is too long"):
        sampled("long.txt", "one\n" + "x" * (textfile.LONGEST_LINE + 1))


def test_the_sample_depends_on_the_seed_and_not_on_the_order():
    lines = [f"text number {number}\n" for number in range(2000)]
    first = sampled("c.txt", "".join(lines))
    assert first.note == "corpus: 100 of 2,000 texts in c.txt (one to a line)"
    assert sampled("c.txt", "".join(reversed(lines))) == first
    assert len(set(sampled("c.txt", "".join(lines), seed=1).texts) & set(first.texts)) < 20


@pytest.mark.parametrize(("name", "line"), [("c.txt", "{}"), ("c.jsonl", '"{}"'), ("c.csv", '"{}"')])
def test_memory_does_not_grow_with_the_corpus(name, line):
    peaks = []
    for size in (1000, 10_000):
        Path(name).write_text("".join(line.format(f"text {n} " * 30) + "\n" for n in range(size)))
        tracemalloc.start()
        corpus.sample(name, 0)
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
