"""Things that callers do with a tokenizer that are not one method call."""

import asyncio
import inspect
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from tokstress._core import versions
from tokstress._core.calls import DECODE, EDIT, READ, RELOAD, SERVE, USE, VIA_PROCESSOR, WRITE
from tokstress._kinds.engines import playing
from tokstress._kinds.logits import decoding
from tokstress._kinds.objects.objects import is_streamer
from tokstress._subjects.outcomes import outcome_of
from tokstress._tracing import journal


def decode_stream(backend: Any, ids: list[int]) -> list[str | None]:
    stream = versions.decode_stream()
    return [stream.step(backend, token) for token in ids]


def _read(subject: Any, name: str) -> Any:
    value = getattr(subject, name)
    if callable(value):
        return "<callable>"
    # A native object, such as the backend, holds nothing that could be compared.
    return f"<{type(value).__name__}>" if type(value).__module__.startswith("tokenizers") else value


def _write(subject: Any, name: str, value: Any) -> None:
    getattr(subject, name)  # a wrapper that shows no such attribute has not promised to honour it
    setattr(subject, name, value)


def _edit(subject: Any, path: str, *args: Any) -> None:
    attrgetter(path)(subject)(*args)


def _use(subject: Any, source: list[Any], steps: list[list[Any]]) -> Iterator[Any]:
    used = handed_out(subject, source)
    yield None  # so that callers who take turns all have theirs before any uses it
    for step in steps:
        if step[0] == "put" and is_streamer(used):
            step = ["put", [import_module("numpy").array(*step[1])]]
        if used is subject:
            journal.note_call(step[0])
        result = take_step(used, step)
        if step[0] == "__iter__":
            result = "".join(map(str, result))
        yield None if result is used else outcome_of(result).value  # as it is now


def handed_out(subject: Any, source: list[Any]) -> Any:
    """The object that a `USE` is of."""
    if not source:
        return subject
    journal.note_call(source[0])
    return take_step(subject, source)


def take_step(on: Any, step: list[Any]) -> Any:
    name, *given = step
    return getattr(on, name)(*given[0]) if given else getattr(on, name)


def _reload(subject: Any, text: str) -> dict[str, Any]:
    save = subject.save_pretrained
    journal.note_call("save_pretrained")
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        if inspect.iscoroutine(saving := save(folder)):
            asyncio.run(saving)
        config = json.loads(Path(folder, "tokenizer_config.json").read_text(encoding="utf-8"))
        name, cls = config.get("tokenizer_class", ""), subject.__class__
        # Current transformers falls back to a generic class without a word, and the class's code is lost.
        if "auto_map" in config or hasattr(transformers, name) or hasattr(transformers, name + "Fast"):
            found = "by AutoTokenizer"
        else:
            found = "by import" if getattr(sys.modules.get(cls.__module__), name, None) is cls else "nowhere"
        if found != "by AutoTokenizer" or "auto_map" in config:
            return {"class": name, "found": found}
        return {
            "class": name,
            "found": found,
            "ids": transformers.AutoTokenizer.from_pretrained(folder).encode(text),
        }


@cache
def processor_class() -> Any:
    from transformers.processing_utils import ProcessorMixin

    def initialise(self: Any, tokenizer: Any) -> None:
        ProcessorMixin.__init__(self, tokenizer)

    members = {"attributes": ["tokenizer"], "tokenizer_class": "AutoTokenizer", "__init__": initialise}
    members["__call__"] = versions.processor_call(ProcessorMixin)
    return type("Processor", (ProcessorMixin,), members)


def _via_processor(subject: Any, text: Any, **options: Any) -> Any:
    return processor_class()(subject)(text=text, **options)


BY_NAME: dict[str, Callable[..., Any]] = {
    DECODE: decoding.decode,
    SERVE: playing.serve_alone,
    EDIT: _edit,
    USE: _use,
    READ: _read,
    WRITE: _write,
    RELOAD: _reload,
    VIA_PROCESSOR: _via_processor,
    "__len__": len,
}
