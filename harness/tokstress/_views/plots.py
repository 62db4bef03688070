"""Charts as SVG, to be put inside the page and coloured by its style sheet."""

import math
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element, tostring

from tokstress._views.charts import Costs, Lines
from tokstress._views.figures import number, scale
from tokstress._views.terminal import printable

_WIDTH, _HEIGHT, _ROW = 330, 190, 30
_LEFT, _EDGE, _FOOT = 54, 12, 36
_LONGEST_LABEL = 44
_VERDICTS = ("pass", "fail", "inconclusive", "advisory")


def draw(chart: Lines | Costs) -> str:
    height = _HEIGHT if isinstance(chart, Lines) else _ROW * len(chart.rows) + _FOOT
    root = Element("svg", {"viewBox": f"0 0 {_WIDTH} {height}", "role": "img", "font-size": "10.5"})
    root.extend(_lines(chart) if isinstance(chart, Lines) else _costs(chart, height - _FOOT))
    return tostring(root, encoding="unicode")


def _path(paint: str, width: float, *points: tuple[float, float], more: str = "") -> Element:
    style = f"fill: none; stroke: var(--{paint}); stroke-width: {width}; {more}"
    return Element("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points), style=style)


def _dot(paint: str, x: float, y: float, radius: float, fill: str = "") -> Element:
    style = f"fill: var(--{fill or paint}); stroke: var(--{paint})"
    return Element("circle", cx=f"{x:.1f}", cy=f"{y:.1f}", r=str(radius), style=style)


def _text(text: str, x: float, y: float, anchor: str = "middle", paint: str = "faint") -> Element:
    element = Element(
        "text", x=f"{x:.1f}", y=f"{y:.1f}", style=f"fill: var(--{paint}); text-anchor: {anchor}"
    )
    text = printable(text).replace("\n", " ")
    element.text = text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 23]}...{text[-20:]}"
    return element


def _axis(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: start + (end - start) * (value - low) / (high - low)


def _ticks(low: float, high: float, most: int, *, whole: bool = False) -> list[float]:
    """Round numbers between the two."""
    least = max((high - low) / most, 1.0 if whole else 1e-300)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(each * power for each in (1, 2, 5, 10, 20) if each * power >= least)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _lines(chart: Lines) -> Iterator[Element]:
    spreads = [each for line in chart.lines for each in line.points.values()]
    size, unit = scale(max(each.median for each in spreads), chart.unit)
    ends = [end / size for each in spreads for end in (each.low, each.median, each.high)]
    # From zero, so that noise does not look like a cliff.
    bottom, top = min(0, *ends), max(ends) * 1.08 if max(ends) > 0 else 1
    y = _axis(bottom, top, _HEIGHT - _FOOT, 2 * _EDGE)
    for tick in _ticks(bottom, top, 5, whole=size == 1 and all(each == int(each) for each in ends)):
        yield _path("rule", 0.8, (_LEFT, y(tick)), (_WIDTH, y(tick)))
        yield _text(number(tick), _LEFT - 5, y(tick) + 3.5, "end")
    # Workers mostly double, so they are evenly spaced; a run keeps its number, so that a gap shows.
    across = sorted({each for line in chart.lines for each in line.points})
    place = {each: each if chart.across == "run" else index for index, each in enumerate(across)}
    first, last = place[across[0]], place[across[-1]]
    margin = 1 if first == last else 0  # a lone point stands in the middle
    x = _axis(first - margin, last + margin, _LEFT + 2 * _EDGE, _WIDTH - 2 * _EDGE)
    marks = {int(n): int(n) for n in _ticks(first, last, 10, whole=True)} if chart.across == "run" else place
    yield from (_text(str(name), x(at), _HEIGHT - _FOOT + 15) for name, at in marks.items())
    yield from (_text(chart.across, (_LEFT + _WIDTH) / 2, _HEIGHT - 5), _text(unit, 0, _EDGE, "start"))
    for index, line in enumerate(chart.lines):
        # Lines are set a little apart, so that one does not hide another.
        aside = (index - (len(chart.lines) - 1) / 2) * min(4, 2 * _EDGE / len(chart.lines))
        points, paint = (
            [(x(place[n]) + aside, e) for n, e in sorted(line.points.items())],
            f"line-{line.colour}",
        )
        dashes = "stroke-dasharray: 5 3" if line.dashed else ""
        yield _path(paint, 1.6, *((at, y(each.median / size)) for at, each in points), more=dashes)
        for at, each in points:
            yield _path(paint, 2.5, (at, y(each.low / size)), (at, y(each.high / size)), more="opacity: .45")
            yield _dot(paint, at, y(each.median / size), 2, "paper" if line.dashed else "")


def _costs(chart: Costs, floor: float) -> Iterator[Element]:
    ends = [0.85, 1.15, *(end for _, cost, _, _ in chart.rows for end in (cost.low, cost.median, cost.high))]
    margin = 0.15 * (max(ends) - min(ends))  # a stray sample beyond it would squeeze all the rest
    low, high = max(0, min(ends) - margin), max(ends) + margin
    x = _axis(low, high, _EDGE, _WIDTH - _EDGE)
    for tick in _ticks(low, high, 6):
        yield from (
            _path("rule", 0.8, (x(tick), 0), (x(tick), floor)),
            _text(number(tick), x(tick), floor + 13),
        )
    yield _path("faint", 0.8, (x(1), 0), (x(1), floor))
    yield _text("candidate / baseline; lower is better", _WIDTH / 2, floor + _FOOT - 6)
    for row, (label, cost, verdict, limit) in enumerate(chart.rows):
        paint, y = verdict if verdict in _VERDICTS else "faint", _ROW * row + 21
        for each in (x(each) for each in cost.samples if low <= each <= high):
            yield _path(paint, 1, (each, y - 4), (each, y + 4), more="opacity: .3")
        if limit and low <= limit <= high:
            yield _path("ink", 1.2, (x(limit), y - 7), (x(limit), y + 7), more="stroke-dasharray: 2 2")
        yield from (_path(paint, 3.5, (x(cost.low), y), (x(cost.high), y)), _dot(paint, x(cost.median), y, 3))
        yield _text(label, 0, y - 10, "start", "ink")
        yield _text(f"{cost.median:.2f}x {verdict}", _WIDTH, y - 10, "end", paint)
