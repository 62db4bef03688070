"""The part of this kind that runs in the subject's process: calling the functions in the user's file."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokstress._core.calls import REQUEST, Call
from tokstress._core.operations import Operation, SourceWriter, Speller
from tokstress._core.subject import Method
from tokstress._subjects import requests


class Request(Operation):
    """Calls one function of the user's file, with the subject as its first argument."""

    method = REQUEST

    def offered_by(self, subject: Any) -> Mapping[str, Method]:
        return {
            name: Method(False, requests.is_async(name), is_generator=requests.is_generator(name))
            for name in requests.functions()
        }

    def perform(self, subject: Any, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        return requests.make(subject, method, options)

    def is_coroutine(self, method: str) -> bool:
        return requests.is_async(method)

    def spell(self, call: Call, speller: Speller) -> str:
        arguments = [speller.subject, *map(_shortened, speller.arguments(call))]
        return f"{call.method.removeprefix(REQUEST)}({', '.join(arguments)})"

    def source(self, call: Call, writer: SourceWriter) -> Sequence[str]:
        function = writer.attribute("requests()", call.method.removeprefix(REQUEST))
        return [f"return {function}({', '.join([writer.subject, *writer.arguments((), call.options)])})"]


def _shortened(keyword: str) -> str:
    """Turn `text=text` into `text`, which reads better."""
    name, _, value = keyword.partition("=")
    return name if name == value else keyword


OPERATIONS = (Request(),)
SUBJECT_KINDS = ()  # any subject may have requests
