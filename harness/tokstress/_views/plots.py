"""Charts as SVG, to be put inside the page and coloured by its style sheet. Importing this is slow."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from tokstress._views.charts import COLOURS, Costs, Lines
from tokstress._views.figures import number, scale
from tokstress._views.terminal import printable

_WIDTH = 4.6
_LONGEST_LABEL = 44
_VERDICTS = ("pass", "fail", "inconclusive", "advisory")
# matplotlib takes no CSS variable for a colour, so each is drawn as a stand-in and swapped afterwards.
_VARIABLES = ("ink", "faint", "rule", *_VERDICTS, *(f"line-{n}" for n in range(COLOURS)))
_PAINT = {name: f"#fe01{n:02x}" for n, name in enumerate(_VARIABLES)}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tokstress",  # the same reports give the same page
    "text.parse_math": False,  # a label is a subject's text
    "font.size": 10.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "grid.color": _PAINT["rule"],
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), _PAINT["faint"]),
    "text.color": _PAINT["ink"],
}


def draw(chart: Lines | Costs) -> str:
    with _our_style():
        height = 2.6 if isinstance(chart, Lines) else 0.65 + 0.42 * len(chart.rows)
        figure = Figure((_WIDTH, height), layout="constrained")
        if isinstance(chart, Lines):
            _lines(figure.subplots(), chart)
        else:
            _costs(figure.subplots(), chart)
        drawn = io.StringIO()
        figure.savefig(drawn, format="svg", transparent=True)
    return _inline(drawn.getvalue())


@contextmanager
def _our_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # not the user's matplotlibrc, which may send text through TeX
        matplotlib.rcParams.update(_STYLE)
        warnings.simplefilter("ignore", UserWarning)  # of missing glyphs: it is the browser that draws them
        yield


def _label(text: str) -> str:
    text = printable(text).replace("\n", " ")
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 23]}...{text[-20:]}"


def _lines(axes: Axes, chart: Lines) -> None:
    spreads = [each for line in chart.lines for each in line.points.values()]
    size, unit = scale(max(each.median for each in spreads), chart.unit)
    across = sorted({x for line in chart.lines for x in line.points})
    # Workers mostly double, so they are evenly spaced; a run keeps its number, so that a gap shows.
    place = {x: x if chart.across == "run" else index for index, x in enumerate(across)}
    # Lines are set a little apart, so that one does not hide another.
    step = min(0.018 * (place[across[-1]] - place[across[0]] or 1), 0.4 / len(chart.lines))
    for index, line in enumerate(chart.lines):
        points = sorted(line.points.items())
        xs = [place[x] + step * (index - (len(chart.lines) - 1) / 2) for x, _ in points]
        low, median, high = ([getattr(p, end) / size for _, p in points] for end in ("low", "median", "high"))
        paint = _PAINT[f"line-{line.colour}"]
        axes.vlines(xs, low, high, color=paint, alpha=0.45, linewidth=2.5)
        axes.plot(
            xs, median, "--" if line.dashed else "-", color=paint, linewidth=1.6, marker="o", markersize=4,
            markerfacecolor="none" if line.dashed else paint, clip_on=False,
        )  # fmt: skip
    axes.margins(x=0.05 if across[1:] else 0.3)
    if chart.across == "run":
        axes.xaxis.set_major_locator(MaxNLocator(10, integer=True))
    else:
        axes.set_xticks(list(place.values()), [str(x) for x in across])
    whole = all(each.low == each.high == int(each.low) for each in spreads) and size == 1
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=whole, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    # From zero, so that noise does not look like a cliff.
    top = max(each.high for each in spreads) / size
    axes.set_ylim(min(0, *(each.low / size for each in spreads)), top * 1.08 if top > 0 else 1)
    axes.grid(axis="x", visible=False)
    axes.set(xlabel=chart.across, ylabel=_label(unit))


def _costs(axes: Axes, chart: Costs) -> None:
    ends = [0.85, 1.15, *(end for _, ratio, _ in chart.rows for end in (ratio.low, ratio.median, ratio.high))]
    margin = 0.15 * (max(ends) - min(ends))  # a stray sample beyond it would squeeze all the rest
    for row, (label, ratio, verdict) in enumerate(chart.rows):
        paint = _PAINT[verdict if verdict in _VERDICTS else "faint"]
        axes.plot(ratio.samples, [row] * len(ratio.samples), "|", color=paint, alpha=0.3, markersize=7)
        axes.hlines(row, ratio.low, ratio.high, color=paint, linewidth=3.5)
        axes.plot(ratio.median, row, "o", color=paint, markersize=7)
        edge: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "in_layout": False, "size": 9.5}
        axes.text(0, row - 0.27, _label(label), **edge)
        axes.text(1, row - 0.27, _label(f"{ratio.median:.2f}x {verdict}"), ha="right", color=paint, **edge)
    axes.axvline(1, color=_PAINT["faint"], linewidth=0.8, zorder=1)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.set(
        xlim=(max(0, min(ends) - margin), max(ends) + margin), ylim=(len(chart.rows) - 0.6, -0.7), yticks=[]
    )
    axes.set_xlabel("candidate / baseline; lower is better")


def _inline(document: str) -> str:
    """Only the drawing: no prolog, no date, and no style sheet that would reach the rest of the page."""
    root = ElementTree.fromstring(document)
    variables = {paint: f"var(--{name})" for name, paint in _PAINT.items()}
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element[:] = [each for each in element if not each.tag.endswith(("}metadata", "}style"))]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
        if element.tag == "g":
            element.attrib.pop("id", None)
        if style := element.get("style"):
            style = re.sub(r"font-family: [^;]*;? ?", "", style)
            element.set("style", re.sub(r"#fe01\w\w", lambda found: variables[found[0]], style))
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img"}
    return ElementTree.tostring(root, encoding="unicode")
