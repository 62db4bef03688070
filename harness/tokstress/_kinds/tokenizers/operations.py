"""The operations on a tokenizer that take more than one method call."""

import asyncio
import inspect
import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tokstress._core import versions
from tokstress._core.calls import Call
from tokstress._core.operations import Operation, Speller
from tokstress._core.subject import Method
from tokstress._subjects.invoke import backend_of
from tokstress._tracing import journal

DECODE_STREAM = "backend:decode_stream"
RELOAD = "saved:reload"
VIA_PROCESSOR = "processor:call"


class DecodeStream(Operation):
    """Feeds ids one by one to a `DecodeStream` on the subject's backend, as servers do."""

    method = DECODE_STREAM
    why_not_offered = "it shows no backend to decode on"

    def offered_by(self, subject: Any) -> Mapping[str, Method]:
        try:
            has_backend = backend_of(subject) is not None
        except Exception:  # reading an attribute may run the subject's own code
            has_backend = False
        return {DECODE_STREAM: Method(listed=False)} if has_backend else {}

    def perform(self, subject: Any, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        backend, stream = backend_of(subject), versions.decode_stream()
        return [stream.step(backend, token) for token in args[0]]

    def spell(self, call: Call, speller: Speller) -> str:
        ids = speller.value(call.args[0])
        return f"DecodeStream().step({speller.subject}.backend_tokenizer, each of {ids})"


class Reload(Operation):
    """Saves the subject, loads it again with `AutoTokenizer`, and encodes a text with the result."""

    method = RELOAD

    def perform(self, subject: Any, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return _reload(subject, *args)

    def spell(self, call: Call, speller: Speller) -> str:
        text = speller.value(call.args[0])
        return f"{speller.subject}.save_pretrained(folder); AutoTokenizer.from_pretrained(folder)({text})"

    def public_method(self, call: Call) -> str:
        return "save_pretrained"


class ViaProcessor(Operation):
    """Puts the subject in one of transformers' processors, and calls that with a text."""

    method = VIA_PROCESSOR

    def perform(self, subject: Any, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return processor_class()(subject)(text=args[0], **options)

    def spell(self, call: Call, speller: Speller) -> str:
        return f"Processor({speller.subject})(text={', '.join(speller.arguments(call))})"


def _reload(subject: Any, text: str) -> dict[str, Any]:
    save = subject.save_pretrained
    journal.note_call("save_pretrained")
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        if inspect.iscoroutine(saving := save(folder)):
            asyncio.run(saving)
        config = json.loads(Path(folder, "tokenizer_config.json").read_text(encoding="utf-8"))
        name, cls = config.get("tokenizer_class", ""), subject.__class__
        # For an unknown class, transformers silently falls back to a generic one, and the class's code is
        # lost.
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
    """Return a minimal transformers processor class that holds only a tokenizer."""
    from transformers.processing_utils import ProcessorMixin

    def initialise(self: Any, tokenizer: Any) -> None:
        ProcessorMixin.__init__(self, tokenizer)

    members = {"attributes": ["tokenizer"], "tokenizer_class": "AutoTokenizer", "__init__": initialise}
    members["__call__"] = versions.processor_call(ProcessorMixin)
    return type("Processor", (ProcessorMixin,), members)
