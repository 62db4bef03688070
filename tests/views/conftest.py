"""Reports to draw, and a reader for what was drawn."""

from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tokstress._core.calls import Call, Place
from tokstress._core.causes import STATE
from tokstress._core.cures import Cure
from tokstress._core.history import Write
from tokstress._core.report import Finding, Report, Result, Waived, overall
from tokstress._core.schedules import Pause, Schedule
from tokstress._core.subject import Recipe
from tokstress._plans.race.interleaving import Interleaving
from tokstress._plans.serial import Serial
from tokstress._run.reports import storage
from tokstress._run.reports.outputs import Outputs

REPORTS = Path(__file__).parents[2] / "reports"


class Make:
    """Reports for cases that a real run cannot be asked to produce."""

    @staticmethod
    def reference(name):
        return storage.load(str(REPORTS / f"{name}.json"))

    @staticmethod
    def finding(cause="backend.truncation", cure="a pool", **fields):
        usual = {"id": "0123abcd", "kind": "wrong-result", "summary": f"{cause} went wrong", "where": ()}
        return Finding(**usual | {"causes": (STATE(cause),), "remedy": Cure(cure), "plan": None} | fields)

    @classmethod
    def result(cls, verdict, scenario="race.one", **fields):
        findings = (cls.finding(),) * (verdict == "fail")
        return Result(scenario=scenario, verdict=verdict, **{"findings": findings, **fields})

    @staticmethod
    def report(*results, target="mine", day=None, complete=True, **fields):
        usual = {
            "verdict": overall((each.verdict for each in results), complete=complete),
            "subject": Recipe(target, "module"),
            "environment": {"started": f"2030-01-{day:02}T12:00:00+00:00"} if day else {},
        }
        return Report(complete=complete, seed=0, seconds=1.0, results=results, **usual | fields)

    @staticmethod
    def spread(median):
        low, high = median * 0.9, median * 1.1
        return {"median": median, "low": low, "high": high, "samples": [low, median, high]}

    @classmethod
    def figure(cls, median=100.0, baseline=None, **fields):
        usual = {"name": "throughput", "workload": "short prompt", "driver": "threads", "workers": 1}
        usual |= {"device": "cpu", "unit": "calls/s", "better": "higher", **cls.spread(median)}
        if baseline:
            usual |= {"baseline": cls.spread(baseline), "ratio": cls.spread(median / baseline)}
        return usual | fields

    @classmethod
    def saturated(cls, text):
        """Two runs with this text in every place that a subject, a corpus or a plugin can reach."""
        call, place = Call(text, (text, text * 30), {text: text}), Place(text, 1, text)
        race = cls.finding(
            **dict.fromkeys(("cause", "id", "kind", "summary", "cure", "output"), text),
            where=(text,),
            changes=(Write(text, text, text, place, "B"),),
            expected={"returned": [text]},
            actual={"raised": text},
            stacks=((text,),),
            plan=Interleaving((Schedule(call, call, Pause(place)),)),
        )
        results = (
            Result(scenario=text, verdict="fail", reason=text, findings=(race,), skipped=(text,)),
            Result(scenario=text, verdict="fail", reason=text, findings=(race,)),
            Result(scenario=text, verdict="pass", advisories=(replace(race, plan=Serial((call,))),)),
            Result(scenario=text, verdict="pass", waived=(Waived(finding=race, reason=text, expires=text),)),
            Result(scenario=text, verdict="error", reason=text),
            Result(scenario=text, verdict="skipped", reason=text),
        )
        labels = dict.fromkeys(("workload", "driver", "device", "unit", "verdict"), text)
        measurements = (
            cls.figure(baseline=90.0, **labels),
            {"name": text, "value": text, f"k{text}": text},
            {"name": "round trip", "transport": f"t{text}", "state": "fresh", "verdict": "fail"},
        )
        report = cls.report(
            *results, target=text, notes=(text,), environment={f"k{text}": text, "commit": text}, path=text
        )
        return [replace(report, measurements=measurements)] * 2


class Parsed(HTMLParser):
    """The tags of a page, their attributes, and its text."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.texts, self.comments = [], [], [], []
        self.feed(page)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.append(dict(attributes))

    def handle_data(self, data):
        if self.tags[-1:] != ["style"]:
            self.texts.append(data)

    def handle_comment(self, data):
        self.comments.append(data)

    @property
    def text(self):
        return " ".join(" ".join(self.texts).split())


@pytest.fixture(scope="session")
def make():
    return Make


@pytest.fixture(scope="session")
def parse():
    return Parsed


@pytest.fixture(scope="session")
def draw():
    """One view, as it reads back from a UTF-8 file."""
    return lambda view, *reports: Outputs(**{view: "file"}).texts(reports)["file"].encode().decode()


@pytest.fixture(scope="session")
def as_on_github():
    """Markdown through GitHub's own parser, with raw HTML let through so that it would show."""
    cmarkgfm = pytest.importorskip("cmarkgfm", reason="needs the dev extra")
    unsafe = cmarkgfm.Options.CMARK_OPT_UNSAFE | cmarkgfm.Options.CMARK_OPT_FOOTNOTES
    return lambda text: Parsed(cmarkgfm.github_flavored_markdown_to_html(text, options=unsafe))
