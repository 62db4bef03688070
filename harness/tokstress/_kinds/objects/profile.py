"""Completes the profile of a subject that has turned out not to be a tokenizer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokstress._core.calls import CALL
from tokstress._core.jobs import Build
from tokstress._core.subject import Method, Profile
from tokstress._kinds.objects import objects
from tokstress._kinds.tokenizers.operations import DECODE_STREAM
from tokstress._subjects.profile import methods_of
from tokstress._tracing.anatomy import is_tokenizer_class


def describe_object(build: Build, profile: Profile) -> Profile:
    """Return the profile with the tokenizers that the subject holds, and the methods of its public parts."""
    subject = build()
    methods = _with_usage(subject, profile.methods)
    methods.pop(DECODE_STREAM, None)
    has_methods = any(each.parameters and not each.is_constructor for each in methods.values())
    for name, part in objects.open_parts(subject, has_methods).items():
        if is_tokenizer_class(part.__class__):
            methods[name] = Method(listed=False, usage="tokenizer")
            continue
        for method, each in _with_usage(part, methods_of(part, ())).items():
            if each.usage or each.parameters:
                path = name if method == CALL else f"{name}.{method}"
                methods[path] = replace(each, listed=False, flags=())
    holds, has_weights = objects.contents(subject)
    if not holds and objects.reaches_a_tokenizer(subject):
        holds = ("",)
    return replace(
        objects.Object().describe(profile),
        methods=methods,
        public_names=(),
        holds=holds,
        has_weights=has_weights,
        forwards_unknown_methods=False,
        name=objects.name_of(subject),
    )


def _with_usage(owner: Any, methods: Mapping[str, Method]) -> dict[str, Method]:
    return {
        name: replace(each, usage=each.usage or objects.usage_of(owner, name))
        for name, each in methods.items()
    }
