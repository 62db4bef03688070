"""A table gives every text, or a refusal that names the cause. Rows are written here with / between them."""

import csv
import io
import random
import re
from pathlib import Path

import pytest

from tokstress import UsageError
from tokstress._run.inputs import corpus


def sampled(rows, name="c.csv", **options):
    Path(name).write_text(rows.replace("/", "\n") + "\n")
    return corpus.sample(corpus.Source(name, **options), 0)


@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        (",text/0,Where is it?/1,Quick question/2,Reset it", "Where is it?/Quick question/Reset it"),
        (",,text/0,a,question/1,b,Reset it", "question/Reset it"),
        ("text,label/text,a/question,b", "text/question"),
        ("question,Prompt/a,one/b,two", "one/two"),
        ("id,user_prompt/1,one/2,two", "one/two"),
        ("text/question/Reset it", "question/Reset it"),
        ("text/a; b/c|d", "a; b/c|d"),
        ("text,/one,/two,", "one/two"),
        ("id;text/1;a, b/2;c, d", "a, b/c, d"),
        ('"price, net";text/1,5;one', "one"),
        ("sep=;/price, net;text/1,5;one", "one"),
        ('id, text/1, "a, b"/2,  two ', "a, b/two"),
        ('id,text/1,he is 6" tall', 'he is 6" tall'),
        ("//id,text//1,one/,/2,/3,three", "one/three"),
    ],
)
def test_a_table_with_a_header_needs_no_option(rows, texts):
    assert sorted(sampled(rows).texts) == sorted(texts.split("/"))


@pytest.mark.parametrize(
    ("name", "rows", "cause", "options", "texts"),
    [
        ("c.csv", "id,review/1,Great/2,content", "has 'id', 'review'", {"field": "review"}, "Great/content"),
        ("c.csv", "1,Quick question/2,Reset it", "no column", {"field": "2"}, "Quick question/Reset it"),
        ("c.csv", "Questions?/Reset it", "no column", {"field": "1"}, "Questions?/Reset it"),
        ("c.csv", "Hello, world/Yes", "no column", {"format": "lines"}, "Hello, world/Yes"),
        ("c.csv", "Prompts//text/one", "line 1 has 'Prompts'", {"skip_lines": 1}, "one"),
        ("c.csv", "Prompts,/id,text/1,one", "line 1 has 'Prompts', ''", {"skip_lines": 1}, "one"),
        ("c.csv", "Messages,/id,text/1,one", "line 2 has 2 cells", {"skip_lines": 1}, "one"),
        ("c.csv", "price, net;text/1,5;one", "has both ',' and ';'", {"delimiter": ";"}, "one"),
        ("c.csv", "text/Hello, world", "line 2 has 2 cells", {"delimiter": ";"}, "Hello, world"),
        ("c.csv", "a,b\ttext/1,2\tone", "has both", {"delimiter": "tab"}, "one"),
        ("c.tsv", "id;text/1;one", "line 1 has 'id;text'", {"delimiter": ";"}, "one"),
        ("c.tsv", 'id\ttext/1\t"a ""b"""', "line 2 has a cell in double", {"format": "csv"}, 'a "b"'),
        ("c.tsv", 'text/"a ""b"""/c, d', "line 2 has a cell in double", {"format": "csv"}, 'a "b"/c, d'),
        ("c.tsv", 'id\ttext/1\t"Hello"', "line 2 has a cell in double", {"format": "tsv"}, '"Hello"'),
        ("c.tsv", 'text\tn/" a film\t1/so "\t0', "in double quotes", {"format": "tsv"}, '" a film/so "'),
        ("c.txt", "id\tprompt/1\tone", "first row of a table", {"format": "csv"}, "one"),
        ("c.txt", "id;prompt/1;one", "first row of a table", {"format": "csv"}, "one"),
        ("c.txt", "Hi, question/Yes", "first row of a table", {"format": "lines"}, "Hi, question/Yes"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_option_that_settles_it(name, rows, cause, options, texts):
    with pytest.raises(UsageError, match=re.escape(cause)) as refusal:
        sampled(rows, name)
    [option] = options
    assert f"--corpus-{option.replace('_', '-')}" in str(refusal.value)
    assert sorted(sampled(rows, name, **options).texts) == sorted(texts.split("/"))


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ("kind,review/a,content", {"field": "content"}, "there is no column 'content'"),
        ("one,1/two,0", {"field": "0"}, "its number from 1"),
        ("one,1/two,0", {"field": "3"}, "there is no column '3'"),
        ("1,Hello, world/2,Bye", {"field": "2"}, "line 2 has 2 cells, but line 1 has 3"),
        ("id,text/1,one/2,two, three", {}, "line 3 has 3 cells, but line 1 has 2"),
        ("id,text/1,a text that/goes on here", {}, "line 3 has 1 cell, but line 1 has 2"),
        ('Title/id,text/1,"a/b"/2', {"skip_lines": 1}, "line 5 has 1 cell, but line 2 has 2"),
        ('id,text/1,"one/2,two', {}, "line 2 has a quote that does not close"),
        ('id,text/1,"Hi" he says', {}, "line 2 has a quote that does not close"),
        ("text,text/one,two", {}, "two columns named 'text'"),
        ("id,text", {}, "holds no text"),
        ("", {}, "holds no text"),
    ],
)
def test_a_damaged_table_is_refused_with_the_line(rows, options, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        sampled(rows, **options)


def test_quotes_in_a_tsv_file_are_read_as_typed():
    rows = 'id\ttext/1\t"Hello," she said/2\the is 6" tall/3\tsay "hi"'
    assert sorted(sampled(rows, "c.tsv").texts) == ['"Hello," she said', 'he is 6" tall', 'say "hi"']


def test_a_nul_in_a_cell_is_read_once_the_encoding_is_named():
    with pytest.raises(UsageError, match=r"line 2 has a NUL.*--corpus-encoding"):
        sampled("id,text/1,a\0b")
    assert sampled("id,text/1,a\0b", encoding="utf-8").texts == ("a\0b",)


def test_a_long_cell_is_read_and_the_csv_modules_limit_is_left_as_it_was():
    limit = csv.field_size_limit()
    got = sampled(f'id,text/1,"{"x" * 2 * limit}"')
    assert (got.texts, csv.field_size_limit()) == (("x" * corpus.LONGEST_TEXT,), limit)
    assert "1 cut to 32,000 characters" in got.note
    with pytest.raises(UsageError) as refusal:
        sampled("id,text/1")
    assert csv.field_size_limit() == limit, refusal


def test_the_note_counts_repeated_headers_and_rows_of_several_lines():
    got = sampled('text/"one/two"/text/three')
    assert sorted(got.texts) == ["one\ntwo", "three"]
    assert "1 repeated header passed over; 1 row of several lines" in got.note


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_whatever_the_csv_module_writes_is_read_back_or_refused_but_never_changed(delimiter):
    rng = random.Random(0)
    pieces = ["text", "Quick question", "a, b", "a;b", "|", '"', '"so"', "\n", "\n\n", "\n\tx", " "]
    for _ in range(200):
        texts = [f"w{''.join(rng.choices(pieces, k=rng.randrange(5)))}w" for _ in range(rng.randrange(1, 6))]
        header = rng.choice([["", "text"], ["text", "id"], ["id", "Prompt", "kind"]])
        rows = [[text if name in ("text", "Prompt") else "question" for name in header] for text in texts]
        out = io.StringIO()
        csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
        assert set(sampled(out.getvalue()).texts) == set(texts), out.getvalue()
        if delimiter == "\t" and '"' in out.getvalue():
            with pytest.raises(UsageError, match="--corpus-format csv"):
                sampled(out.getvalue(), "c.tsv")
