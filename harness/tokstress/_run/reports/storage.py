"""Reads and writes report files. They are plain JSON, so opening one runs no code."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from tokstress._core.errors import UsageError
from tokstress._core.report import FORMAT, Finding, Report, Result, combined, overall
from tokstress._run import migrations
from tokstress._run.reports import plans

POOLED = ("results", "measurements")
"""The fields that a file of several reports has at its top level, so that scripts can read any file alike."""
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+")


def require_writable(path: str) -> None:
    """Raise `UsageError` unless the path can be written.

    Call this before a run, so that a typo loses nothing.
    """
    if os.path.isdir(path) or path.endswith(os.sep):
        raise UsageError(f"cannot write the report to {path}: it is a folder")
    try:
        if not is_stream(path):
            folder = Path(os.path.realpath(path)).parent
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write the report to {path}: {error.strerror}") from None


def is_stream(path: str) -> bool:
    """Return whether the path is a stream, such as /dev/stdout. A stream gets only the final report."""
    return bool(_DESCRIPTOR.fullmatch(path)) or (os.path.exists(path) and not os.path.isfile(path))


def default_path(*identity: object) -> str:
    """Return the path for a report that was given none.

    The same run reuses its file, so files do not pile up.
    """
    name = f"report-{hashlib.sha256(repr(identity).encode(errors='replace')).hexdigest()[:8]}.json"
    try:
        folder = Path(".tokstress").absolute()
        folder.mkdir(exist_ok=True)
        with suppress(FileExistsError), open(folder / ".gitignore", "x") as ignored:
            ignored.write("*\n")
    except OSError:
        folder = _scratch()
    return str(folder / name)


@cache
def _scratch() -> Path:
    return Path(tempfile.mkdtemp(prefix="tokstress-"))


def write(path: str, text: str) -> None:
    """Write a file atomically, so that a reader sees the old file or the new one and never a part."""
    content = text.encode(errors="backslashreplace")
    final = os.path.realpath(path)
    draft = f"{final}.{os.getpid()}.tmp"
    try:
        if is_stream(path):
            with open(path, "ab") as stream:
                stream.write(content)
        else:
            Path(draft).write_bytes(content)
            os.replace(draft, final)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(f"cannot write the report to {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            os.unlink(draft)


def save(report: Report, path: str) -> Report:
    if report.complete or not is_stream(path):
        write(path, dumps([report]))
    return report if is_stream(path) else replace(report, path=os.path.abspath(path))


def dumps(reports: Sequence[Report]) -> str:
    parts = [{name: value for name, value in asdict(each).items() if name != "path"} for each in reports]
    if len(parts) == 1:
        return json.dumps(parts[0], indent=1) + "\n"
    pooled = {
        name: [{"part": number, **each} for number, part in enumerate(parts) for each in part.pop(name)]
        for name in POOLED
    }
    whole = {
        "format": FORMAT,
        "verdict": combined(reports),
        "complete": all(each.complete for each in reports),
        "seed": reports[0].seed,
        "seconds": round(sum(each.seconds for each in reports), 3),
        "environment": parts[0]["environment"],
        "parts": parts,
    }
    return json.dumps(whole | pooled, indent=1) + "\n"


def load(path: str) -> Report:
    """Load the report from a file that must hold only one."""
    first, *others = load_all(path)
    if others:
        raise UsageError(f"{path} holds {len(others) + 1} reports, and only a file of one will do here")
    return first


def load_all(path: str) -> list[Report]:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    home = None if is_stream(path) else os.path.abspath(path)
    return [replace(report, path=home) for report in loads(content, path)]


def loads(content: str | bytes, name: str) -> list[Report]:
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not a whole JSON file: {error}") from None
    if not isinstance(data, dict) or type(data.get("format")) is not int or data["format"] < 1:
        raise UsageError(f"{name} is not a tokstress report")
    if data["format"] > FORMAT:
        raise UsageError(f"{name} has format {data['format']}, newer than this tokstress reads; upgrade it")
    if "results" not in data:
        raise UsageError(f"{name} is not a tokstress report")
    reports = [_checked(part, name) for part in (_parts(data, name) if "parts" in data else [data])]
    if "parts" in data and data.get("verdict") != combined(reports):
        raise UsageError(
            f"{name} cannot be trusted: it says {data.get('verdict')}, but its parts say {combined(reports)}"
        )
    return reports


def _parts(data: dict[str, Any], name: str) -> list[dict[str, Any]]:
    try:
        parts = {n: {**part, **{key: [] for key in POOLED}} for n, part in enumerate(data["parts"])}
        for key in POOLED:
            for each in data[key]:
                parts[each.pop("part")][key].append(each)
    except (AttributeError, KeyError, TypeError):
        parts = {}
    if not parts:
        raise UsageError(f"{name} is damaged: its results do not match its parts")
    return list(parts.values())


def _checked(data: dict[str, Any], name: str) -> Report:
    from pydantic import TypeAdapter, ValidationError

    if isinstance(data.get("results"), list):
        data = data | {"results": [migrations.upgrade_result(each) for each in data["results"]]}
    try:
        report = TypeAdapter(Report).validate_python(data)
        report = replace(report, results=tuple(map(_with_plans, report.results)))
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{name} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if contradiction := _contradiction(report):
        raise UsageError(f"{name} cannot be trusted: {contradiction}")
    return report


def _with_plans(result: Result) -> Result:
    def typed(finding: Finding) -> Finding:
        return replace(finding, plan=None if finding.plan is None else plans.load(finding.plan))

    return replace(
        result,
        findings=tuple(map(typed, result.findings)),
        advisories=tuple(map(typed, result.advisories)),
        waived=tuple(replace(each, finding=typed(each.finding)) for each in result.waived),
    )


def _contradiction(report: Report) -> str | None:
    for result in report.results:
        if result.findings and result.verdict != "fail":
            return f"{result.scenario} says {result.verdict}, but has findings"
    if report.shard and not 1 <= report.shard.index <= report.shard.count:
        return f"it calls itself shard {report.shard.index} of {report.shard.count}"
    verdicts = [result.verdict for result in report.results]
    if not verdicts and report.measurements and not report.shard:  # it measured, and checked nothing
        verdicts = ["pass"]
    earned = overall(verdicts, complete=report.complete)
    # A command may have reasons of its own to withhold a pass, but none to grant one or to hide a fault.
    if report.verdict != earned and (report.verdict in ("pass", "fail", "skipped") or earned == "fail"):
        return f"it says {report.verdict}, but its results say {earned}"
    return None
