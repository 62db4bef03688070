"""The kind for objects that are not tokenizers, such as a model, a pipeline, a text splitter or a service."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from types import FunctionType
from typing import Any

from tokstress._core.calls import CALL, Call
from tokstress._core.subject import Profile
from tokstress._subjects.classes import extends, is_library_model
from tokstress._subjects.kind import BuiltInKind, Samples
from tokstress._tracing import graph
from tokstress._tracing.anatomy import ATOMS, is_any_tokenizer, is_array, unwrapped
from tokstress._tracing.state import Watch

OBJECT = "object"
_MOST_LOOKED_AT = 20_000
_CONCURRENCY_MODULES = ("_thread", "queue", "_queue", "concurrent", "asyncio", "threading", "_contextvars")


class Object(BuiltInKind):
    """Claims libraries' models and streamers. Other objects get this kind once they fail as tokenizers."""

    name = OBJECT

    def claims(self, subject: Any) -> bool:
        return is_library_model(subject) or is_streamer(subject)

    def calls(self, s: Samples) -> Iterator[Call]:
        return iter(())  # the calls depend on the subject's class, so see `calls_for`

    def calls_for(self, profile: Profile, samples: Samples) -> Iterator[Call]:
        return _library_calls(profile, samples)

    def describe(self, profile: Profile) -> Profile:
        return replace(profile, kind=OBJECT, root="tokenizer", has_costly_calls=True)


def is_streamer(subject: Any) -> bool:
    """Return whether the subject has `put` and `end`, like the streamers that `generate` accepts."""
    return all(callable(getattr(subject.__class__, name, None)) for name in ("put", "end"))


def _library_calls(profile: Profile, s: Samples) -> Iterator[Call]:
    """Yield the calls of the methods that belong to a known library's model or pipeline."""
    cut = {"truncation": True, "max_length": 8}
    for name, method in profile.methods.items():
        if method.usage == "embed":
            yield from (Call(name, (each,)) for each in (s.text, s.texts))
        elif method.usage == "pairs":
            yield Call(name, ([[s.other_text, s.text]],))
        elif method.usage == "rank":
            yield Call(name, (s.other_text, s.texts))
        elif method.usage == "tokenizer":
            yield from (Call(name, (s.text,), each) for each in ({}, cut))
        elif options := _PIPELINES.get(method.usage):
            yield from (Call(name, (s.text,), each) for each in (options[0], options[0] | cut, *options[1:]))
        elif method.usage == "question":
            yield Call(name, (), {"question": s.other_text, "context": s.text})


_GREEDY = {"do_sample": False, "max_new_tokens": 3}
_PIPELINES: dict[str, list[dict[str, Any]]] = {
    "pipeline": [{}, {"truncation": True}],
    "generate": [_GREEDY],
    "labels": [{"candidate_labels": ["weather", "trade"]}],
}


def usage_of(owner: Any, name: str) -> str:
    """Return the way in which a library's method is called, or "" if it is not a method that we know."""
    if extends(owner, "transformers", "Pipeline") and name == CALL:
        words = " ".join(each.__name__ for each in owner.__class__.__mro__)
        kinds = {"Generation": "generate", "ZeroShotClass": "labels", "QuestionAnswering": "question"}
        return next((usage for word, usage in kinds.items() if word in words), "pipeline")
    if extends(owner, "sentence_transformers", "CrossEncoder"):
        return {"predict": "pairs", "rank": "rank"}.get(name, "")
    return "embed" if is_library_model(owner) and name == "encode" else ""


def name_of(subject: Any) -> str:
    """Return a variable name for the subject in findings: "model", or the last word of its class name."""
    if extends(subject, "torch", "Module"):
        return "model"
    word = re.findall(r"[A-Z]?[a-z]+", subject.__class__.__name__)[-1:]
    return word[0].lower() if word and word[0] not in ("Namespace", "function", "Class") else "subject"


def _with_closures(value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) is FunctionType:
        yield from (each for each in graph.parts_and_code(value) if each[0].startswith(".__closure__"))
    elif not is_any_tokenizer(value) and not graph.is_resource(type(value)):
        yield from (each for each in graph.parts(value) if type(each[1]) not in ATOMS)


def contents(subject: Any) -> tuple[tuple[str, ...], bool]:
    """Return the attribute paths of the subject's tokenizers, and whether the subject holds model weights."""
    paths, public, has_weights = dict[int, str](), dict[int, str](), False
    for path, value in islice(graph.walk(subject, _with_closures), _MOST_LOOKED_AT):
        if unwrapped(value) is not value:  # the walk reaches the wrapped object next
            continue
        if is_library_model(value):
            public.setdefault(id(unwrapped(value.tokenizer)), f"{path}.tokenizer")
        elif is_any_tokenizer(value):
            paths.setdefault(id(value), path.partition(".__closure__")[0])
        has_weights |= is_array(value, "torch") and extends(value, "torch", "Parameter")
    return tuple((paths | public).values()), has_weights


def reaches_a_tokenizer(subject: Any) -> bool:
    """Return whether the subject can reach a tokenizer, even through its class or its module."""
    watch = Watch(subject)
    return bool(watch.tokenizers or watch.backends or contents(subject)[0])


def open_parts(subject: Any, has_methods: bool) -> dict[str, Any]:
    """Return, by name, the attributes that callers use directly, such as a library model's `.tokenizer`.

    If the user's object has methods, they may be meant as the only way in. So its bare tokenizers are left
    out, and if it holds a lock or a queue, all of its attributes are.
    """
    if is_library_model(subject):
        return {"tokenizer": subject.tokenizer}
    if is_streamer(subject):
        return {}
    held = [(step[1:], each) for step, each in graph.parts(unwrapped(subject)) if step[0] == "."]
    held += vars(subject.__class__).items()
    if has_methods and any(
        type(each).__module__.partition(".")[0] in _CONCURRENCY_MODULES for _, each in held
    ):
        return {}
    return {
        name: getattr(subject, name)
        for name, each in held
        if name[0] != "_"
        and type(each) not in (FunctionType, *graph.CONTAINERS)
        and contents(each)[0]
        and not (has_methods and is_any_tokenizer(each))
    }
