"""Puts decoding loops and their results into words."""

from typing import Any

from tokstress._core.operations import Speller
from tokstress._core.wording import count, first_difference, first_sentence
from tokstress._kinds.logits.loops import Request

_SHOWN_IF_UNUSUAL = ("seed", "start", "apart", "beams", "dtype", "layout", "padding", "device", "leading")


def spell_loop(request: Request, speller: Speller) -> str:
    prompts = request.prompts if len(request.prompts) > 1 else request.prompts[0]
    parts = ["processor" if request.own else "factory()", speller.value(prompts), f"steps={request.steps}"]
    usual = Request(convention=request.convention, width=request.width, prompts=())
    for name in _SHOWN_IF_UNUSUAL:
        if getattr(request, name) != getattr(usual, name):
            parts.append(f"{name}={getattr(request, name)!r}")
    return f"decode({', '.join(parts)})"


def is_decoded(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"decoded", "raised", "start"}


def _ending(result: dict[str, Any], step: int) -> str:
    if result["decoded"][step:]:
        return "went on"
    return f"raised {result['raised']}" if result["raised"] else "ended"


def contrast_steps(want: dict[str, Any], got: dict[str, Any], norm: str) -> tuple[str, Any, Any]:
    """Describe the first step at which two loops differ, and return that part of each result."""
    step = first_difference(want["decoded"], got["decoded"])
    at = f"at step {want['start'] + step + 1}"
    if step in (len(want["decoded"]), len(got["decoded"])):
        now, then = _ending(got, step), _ending(want, step)
        return f"{first_sentence(now)} {at}; {norm} {first_sentence(then)}", then, now
    row = first_difference(want["decoded"][step], got["decoded"][step])
    right, wrong = want["decoded"][step][row], got["decoded"][step][row]
    if len(got["decoded"][step]) > 1:
        at += f", row {row}"
    if (right["allowed"], right["first"]) != (wrong["allowed"], wrong["first"]):
        how = f"allowed {count(wrong['allowed'], 'token')} {at}; {norm} allows {right['allowed']:,}"
        if right["allowed"] == wrong["allowed"]:
            how += " others"
        return how, right["first"], wrong["first"]
    differing = [key for key in right if right[key] != wrong[key]]
    right, wrong = ({key: each[key] for key in differing} for each in (right, wrong))
    return f"returned other scores {at} than {norm} does", right, wrong
