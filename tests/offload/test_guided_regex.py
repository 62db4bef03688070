"""A regex means what it means to `re`, or is refused with the reason."""

import itertools
import json
import random
import re

import pytest

pytest.importorskip("torch")
pytest.importorskip("llguidance")

from offload_loops import judge

from tokstress.offload import Guided

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:Possible:FutureWarning")]

LETTERS = "abcAB1 \n#-&[]{},/\\éÉ٣\u212a\xa0"
TEXTS = ["".join(each) for size in range(3) for each in itertools.product(LETTERS, repeat=size)]
TEXTS += ["".join(each) for size in (3, 4) for each in itertools.product("abc", repeat=size)]
ESCAPES = r"\d \w \s \D \W \S \n \\ \# \x61 \141 \/ \- \u00c9 ^ $ \A \Z (?#[c)"
CLASSES = r"[ab] [^a] [a-c] []a] [^]] [\w-] [^\W\d] [\s\S] [^\s] [#a] [[] [A-\u0100] [^\ud800-\udfff]"
ATOMS = [*"aaabbcAk1 \n.&/é-,}]{", *ESCAPES.split(), *CLASSES.split()]
ATOMS += ["[a b]", "\\ ", "\\\n", "# c\n", "a{1, 2}", r"\N{DIGIT ONE}"]
REPEATS = [
    "",
    "",
    "",
    "",
    "*",
    "+",
    "?",
    "{2}",
    "{,2}",
    "{1,}",
    "{,}",
    "{0}",
    "*?",
    "??",
    "++",
    "?+",
    "{1,2}+",
]
GROUPS = ["(", "(?:", "(?i:", "(?-i:", "(?x:", "(?-x:", "(?s:", "(?m:"]


def drawn(rng, depth=2):
    def item():
        is_group = depth and rng.random() < 0.25
        atom = f"{rng.choice(GROUPS)}{drawn(rng, depth - 1)})" if is_group else rng.choice(ATOMS)
        return atom + rng.choice(REPEATS)

    return "|".join("".join(item() for _ in range(rng.randint(1, 3))) for _ in range(rng.choice([1, 1, 2])))


def patterns(seed, count):
    rng = random.Random(seed)
    while count:
        pattern = rng.choice(["", "", "(?x)", "(?i)", "(?s)", "(?a)", "(?u)", "(?aix)", "(?m)"]) + drawn(rng)
        try:
            yield re.compile(pattern)
        except re.error:
            continue
        count -= 1


def compare(pattern, is_taken, is_match, texts):
    has_two_readings = re.search(r"\\[dws]", pattern, re.I) and not re.match(r"\(\?[au]", pattern)
    for text in texts:
        if text.isascii() or not has_two_readings:
            assert is_taken(text) == bool(is_match(text)), (pattern, text)
        else:
            assert is_match(text) or not is_taken(text), (pattern, text)


def test_a_drawn_pattern_takes_what_re_takes(tok):
    refusals = []
    for pattern in patterns(seed=0, count=150):
        try:
            is_taken = judge(tok, Guided.regex(tok, pattern.pattern))
        except ValueError as error:
            refusals.append(str(error))
            continue
        compare(pattern.pattern, is_taken, pattern.fullmatch, TEXTS)
    assert len(refusals) < 60
    assert [each for each in refusals if not re.search("possessive|edges|differently", each)] == []


def test_a_drawn_pattern_in_a_schema_takes_what_re_finds(tok):
    # `re` alone lets `$` match before a last newline.
    texts, refusals = [each for each in TEXTS[::3] if not each.endswith("\n")], []
    for pattern in patterns(seed=1, count=60):
        try:
            is_taken = judge(tok, Guided.json_schema(tok, {"type": "string", "pattern": pattern.pattern}))
        except ValueError as error:
            refusals.append(str(error))
            continue
        compare(
            pattern.pattern, lambda t, f=is_taken: f(json.dumps(t, ensure_ascii=False)), pattern.search, texts
        )
    assert len(refusals) < 30
    assert [each for each in refusals if not re.search("possessive|edges|differently|a line", each)] == []


@pytest.mark.parametrize(
    "pattern",
    [
        "(?x) a b # c\n c",
        "(?x) a [ #] # not [a[b]]\n | \t b",
        "(?x: a \n b ) c",
        re.compile("a b # c\n | é .", re.VERBOSE | re.IGNORECASE | re.DOTALL),
        re.compile(r"\W|\w\w", re.ASCII),
        r"(?u)\d\w?",
        r"(?i)k|[^a-z]b",
        r"^a{,2}\Z|(?m:^b$)",
        r"a{1}+b++c?+",
        r"(?:ab)*+c",
        r"[^[]]|\[[^[]*\]",
        "|".join(map(re.escape, ["a b", "#", "/", "\\", "\n", "-&", "[]", "{}", "é", ""])),
        "",
    ],
    ids=repr,
)
def test_a_pattern_that_the_engines_dialect_reads_otherwise_is_read_as_re_does(tok, pattern):
    is_taken = judge(tok, Guided.regex(tok, pattern))
    texts = [*TEXTS, "a b", "ab c"]
    assert list(filter(is_taken, texts)) == [each for each in texts if re.fullmatch(pattern, each)] != []


@pytest.mark.parametrize(
    ("pattern", "taken"),
    [(r"\d", "1"), (r"\w", "a1"), (r"\s", " "), (r"\D", "aé —\xa0"), (r"\W", " —\xa0"), (r"[^\s]", "aé1٣—")],
)
def test_a_shorthand_takes_what_both_its_ascii_and_its_unicode_reading_take(tok, pattern, taken):
    assert "".join(filter(judge(tok, Guided.regex(tok, pattern)), "aé1٣ —\xa0")) == taken


@pytest.mark.parametrize(
    ("pattern", "taken"),
    [(r"\p{Lu}", "AÉ"), (r"(?<name>\x{61})\z", "a"), (r"[\d-.]", "1-"), (r"[\pL&&[^a-z]]", "AÉ")],
)
def test_what_only_the_engines_dialect_can_say_keeps_its_meaning(tok, pattern, taken):
    assert "".join(filter(judge(tok, Guided.regex(tok, pattern)), "aAÉ1-")) == taken


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("[[:alpha:]]", r"read \[ in the class"),
        ("[a[b]c]", r"read \[ in the class"),
        ("[a-z&&b]", "read && in the class"),
        ("[+--a]", "read -- in the class"),
        ("[a~~b]", "read ~~ in the class"),
        ("a*+a", "possessive"),
        (r"\w++é", "possessive"),
        ("(?:a|ab)?+c", "possessive"),
        ("(?>a*)b", "atomic"),
        (r"(a)\1", "backreferences"),
        (r"a\b", "word boundaries"),
        ("a$\n", "only at the edges"),
        ("(?<=a)b", "look-behind"),
        (r"\ud83d\ude00", "surrogate"),
        ("a\\", "bad escape"),
    ],
)
def test_a_pattern_that_cannot_be_kept_to_is_refused_with_the_reason(tok, pattern, words):
    with pytest.raises(ValueError, match=words):
        Guided.regex(tok, pattern)
    with pytest.raises(ValueError, match=words):
        Guided.json_schema(tok, {"items": {"pattern": pattern}})


def test_a_verbose_pattern_that_only_the_engine_reads_is_refused(tok):
    with pytest.raises(ValueError, match="Python's syntax"):
        Guided.regex(tok, "(?x) \\pL # c\n c")
