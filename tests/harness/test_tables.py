"""A table gives every text, or a refusal that names the cause. Rows are written here with / between them."""

import csv
import io
import json
import random
import re
import time
from pathlib import Path

import pytest

from tokstress import UsageError
from tokstress._run.inputs import corpus, textfile


def sampled(rows, field=None, name="c.csv"):
    Path(name).write_text(rows.replace("/", "\n") + "\n")
    return corpus.sample(name, 0, field)


@pytest.mark.parametrize(
    ("rows", "field", "texts"),
    [
        (",text/0,Where is it?/1,Quick question/2,Reset it", None, "Where is it?/Quick question/Reset it"),
        (",text/a,content/b,Reset it", None, "content/Reset it"),
        (",,text/0,a,question/1,b,Reset it", None, "question/Reset it"),
        (",review/0,Great/1,content", "review", "Great/content"),
        ("id,review/1,Great/2,Good content/3,Bad", "review", "Great/Good content/Bad"),
        ("text,label/text,a/question,b", None, "text/question"),
        ("text,label/one/two,1/three", None, "one/two/three"),
        ("id,text/1,one/2/3,three", None, "one/three"),
        ("id,Support Message/1,one/2,two", None, "one/two"),
        ("kind,Review Text/a,one/b,two", None, "one/two"),
        ("id,text,2031/1,one,a/2,two,b", None, "one/two"),
        ("Where is it?/Quick question/Reset it", None, "Where is it?/Quick question/Reset it"),
        ("Where is it?/Question/Reset it", "1", "Where is it?/Question/Reset it"),
        ("Question, please/Where is it?/Reset it", None, "Question, please/Where is it?/Reset it"),
        ("text/question/Reset it", None, "question/Reset it"),
        ("text/one//question/Reset it", None, "one/question/Reset it"),
        ("text/Hello, world/Hi, question/Yes, please", None, "Hello, world/Hi, question/Yes, please"),
        ("text/a,b/c,d", "text", "a,b/c,d"),
        ("text,/one,/two,", None, "one/two"),
        ("Hello, world/It costs 1,000/No/Yes", "1", "Hello, world/It costs 1,000/No/Yes"),
        ("1,Quick question/2,Reset it", "2", "Quick question/Reset it"),
        ("one text, 1/two texts, 0", "1", "one text/two texts"),
        ("id;text/1;a, b/2;c, d", None, "a, b/c, d"),
        ("Prompts//text/one/two", None, "one/two"),
        ("# From: support/text/one/two", None, "one/two"),
        ("My export/text/one/two", "text", "one/two"),
        ("Prompts/Exported in May, by us/kind,text/a,one/b,two", None, "one/two"),
        ("Author,Ada/Month,May//kind,text/a,one/b,two", None, "one/two"),
        ("Month,May/id,text/1,one/2,two", None, "one/two"),
        (",Prompts,/,kind,text/,a,one/,b,two", None, "one/two"),
        ('"Best" prompts/kind,text/a,one/b,two', None, "one/two"),
        ('sentence\tlabel/he is 6" tall\t1/say "hi"\t0', None, 'he is 6" tall/say "hi"'),
    ],
)
def test_every_text_is_read_and_no_row_of_data_is_taken_for_the_header(rows, field, texts):
    assert sorted(sampled(rows, field).texts) == sorted(texts.split("/"))


UNCLEAR, EITHER = "no column is clearly the text", "could be the header or a text"


@pytest.mark.parametrize(
    ("rows", "field", "cause"),
    [
        (
            "id,review/1,Great/2,Good content/3,Bad",
            None,
            "the first row has 'id', 'review'. Give --corpus-field",
        ),
        ("kind,review/a,Great/b,content/c,Bad", None, UNCLEAR),
        ("kind,review/a,Great/b,content/c,Bad", "content", "there is no column 'content'"),
        ("kind,review//a,Great//b,content//c,Bad", None, UNCLEAR),
        (",review/0,content/1,Bad", None, UNCLEAR),
        ("1,question/2,Reset it", None, UNCLEAR),
        ("Quick question,billing/Reset it,account", None, UNCLEAR),
        ("Where is my order,question/It broke,complaint", None, UNCLEAR),
        ("question,good/Reset it,bad/It broke,good", None, UNCLEAR),
        ("Prompts,/id,frage/1,one/2,two", None, "more cells than the header"),
        ("My export/In May/id,frage/1,one", None, "the first row has 'id', 'frage'"),
        ('id,review/1,"Parse this://name,text/a,b"/2,Bad', None, UNCLEAR),
        ("Quick question/Reset it", None, f"line 1, 'Quick question', {EITHER}"),
        ("Questions?/Reset it", None, EITHER),
        ("Where is it?/Question/Reset it", None, f"line 2, 'Question', {EITHER}"),
        ("Where is it?//Question//Reset it", None, EITHER),
        ("Prompts/text/one", None, EITHER),
        ("Hello, world/Yes, please", None, "name the file .txt"),
        ("Hello, world/Yes, please", "1", "may be part of a text"),
        ("one,1/two,0", "0", "its number, from 1"),
        ("one,1/two,0", "3", "there is no column '3'"),
        ("1,Hello, world/2,Hi, you/3,Bye", "2", "line 1 has more cells"),
        ("id,text/1,a text that/goes on here", None, "line 3 has fewer cells than the header"),
        ("one,1/two/three,0/four,1", "1", "line 2 has fewer cells"),
        ("id,text/1,a text that/goes on here/2,two", None, "line 3 has fewer cells than the header"),
        ('sentence\tlabel/" a film\t1/dull\t0/he says "\t1/last\t0', None, "line 2 has a quote that joins"),
        ('kind\ttext/a\t"a film/b\the says"/c\tlast', None, "joins cells, up to line 3"),
        ('text\tother\tlabel/"one\ttwo"\t1', None, "joins cells"),
        ('" a film\t1/dull\t0/he says "\t1/last\t0', "1", "line 1 has a quote that joins"),
        ('id,text/1,"one/2,two/3,he is 6"/4,four', None, "joins cells, up to line 4"),
        ('sentence\tlabel/"Hi" he says\t1', None, "line 2 has a quote that does not close"),
    ],
)
def test_a_table_that_could_be_read_in_two_ways_is_refused_with_the_cause(rows, field, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        sampled(rows, field)


def test_the_note_counts_the_rows_that_gave_no_text_and_those_of_several_lines():
    note = sampled('Prompts//text/"one/two"/text/three').note
    assert "1 title passed over; 1 repeated header passed over; 1 row of several lines" in note


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_whatever_the_csv_module_writes_under_a_known_header_reads_back(delimiter):
    rng = random.Random(0)
    pieces = [
        "text",
        "Quick question",
        "content",
        "a, b",
        "a;b",
        "|",
        '"',
        '"so"',
        "\n",
        "\n\n",
        "\n\tx",
        " ",
    ]
    for _ in range(300):
        texts = [f"w{''.join(rng.choices(pieces, k=rng.randrange(5)))}w" for _ in range(rng.randrange(1, 6))]
        header = rng.choice(
            [["text"], ["", "text"], ["id", "prompt"], ["text", "id"], ["id", "Body", "kind"]]
        )
        others = {"kind": "question"}
        out = io.StringIO()
        csv.writer(out, delimiter=delimiter if header[1:] else ",", lineterminator="\n").writerows(
            [header]
            + [
                [n if name in ("", "id") else others.get(name, text) for name in header]
                for n, text in enumerate(texts)
            ]
        )
        assert set(sampled(out.getvalue()).texts) == set(texts), out.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", lambda: "word," * 2_800_000),
        ("c.csv", lambda: "text," + "a;b|c\t," * 2_000_000),
        ("c.jsonl", lambda: json.dumps({f"k{n}": "" for n in range(1_000_000)})),
        *((f"c.{form}", lambda: "a," * textfile.LONGEST_LINE) for form in ("csv", "jsonl", "txt")),
        ("c.json", lambda: "[\n" + '  "a text of some length",\n' * 700_000),
        ("c.csv", lambda: 'id,text\n1,"' + "a text of some length\n" * 800_000),
    ],
)
def test_a_vast_line_or_cell_is_refused_in_seconds_and_in_few_words(name, content):
    Path(name).write_text(content())
    started = time.process_time()
    with pytest.raises(UsageError) as refusal:
        corpus.sample(name, 0)
    assert time.process_time() - started < 10
    assert len(str(refusal.value)) < 1000


def test_a_line_past_the_limit_is_refused_before_any_line_is_sampled():
    Path("c.txt").write_text("one\n" * 50_000 + "x" * (textfile.LONGEST_LINE + 1))
    with pytest.raises(UsageError, match="line 50001, is too long"):
        next(textfile.lines("c.txt", "utf-8"))
