"""Reports on disk. They are plain JSON: opening one runs no code."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from tokstress._data.errors import UsageError
from tokstress._data.report import FORMAT, Report


def require_writable(path: str) -> None:
    """Before the run, so that its results cannot be lost to a typo."""
    if os.path.isdir(path):
        raise UsageError(f"cannot write the report to {path}: it is a folder")
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if not _is_stream(path):
            tempfile.TemporaryFile(dir=Path(path).parent).close()
    except OSError as error:
        raise UsageError(f"cannot write the report to {path}: {error.strerror}") from None


def _is_stream(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def default_path(*identity: object) -> str:
    """Where findings go if no file was asked for. The same run reuses its file, so they do not pile up."""
    name = f"report-{hashlib.sha256(repr(identity).encode(errors='replace')).hexdigest()[:8]}.json"
    try:
        folder = Path(".tokstress").absolute()
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="tokstress-"))
    return str(folder / name)


def save(report: Report, path: str) -> Report:
    """Write atomically: a reader sees the old report or the new one, never a part."""
    data = asdict(report)
    del data["path"]
    text = json.dumps(data, indent=1) + "\n"
    if _is_stream(path):  # such as /dev/stdout, which must not be replaced
        if report.complete:
            Path(path).write_text(text)
        return report
    final = os.path.realpath(path)
    draft = f"{final}.{os.getpid()}.tmp"
    try:
        Path(draft).write_text(text)
        os.replace(draft, final)
    except OSError as error:
        raise UsageError(f"cannot write the report to {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            os.unlink(draft)
    return replace(report, path=os.path.abspath(path))


def load(path: str) -> Report:
    from pydantic import TypeAdapter, ValidationError

    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a whole JSON file: {error}") from None
    if not isinstance(data, dict) or type(data.get("format")) is not int or "results" not in data:
        raise UsageError(f"{path} is not a tokstress report")
    if data["format"] > FORMAT:
        raise UsageError(f"{path} has format {data['format']}, newer than this tokstress reads; upgrade it")
    try:
        return replace(TypeAdapter(Report).validate_python(data), path=os.path.abspath(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
