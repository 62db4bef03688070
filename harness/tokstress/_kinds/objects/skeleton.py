"""Writes a file of requests for the user to fill in, for a subject that we could not work out how to call."""

import textwrap
from collections.abc import Iterator

from tokstress._core.calls import CALL
from tokstress._core.subject import Method, Profile
from tokstress._kinds.tokenizers import catalog
from tokstress._kinds.tokenizers.arguments import by_name

_MOST_REQUESTS = 6
_LIFE_CYCLE = {
    "setup": ("start", "startup", "open", "connect", "initialize", "load"),
    "teardown": ("stop", "shutdown", "close", "aclose"),
}


def advice(profile: Profile) -> str:
    """Return a message that asks for a file of requests, with a draft of that file."""
    source = textwrap.indent("\n\n".join(_functions(profile)), "    ")
    return (
        "Say what a request is. Save this as my_requests.py, keep and fill in what your server does,\n"
        f"and add --requests my_requests.py. For one plain call, --call will do.\n\n{source}"
    )


def _functions(profile: Profile) -> Iterator[str]:
    own = {
        name: each
        for name, each in profile.methods.items()
        if each.parameters is not None and not each.is_constructor and (name == CALL or name.isidentifier())
    }
    drawn = by_name(catalog.samples_for(profile, []))
    subject = profile.name if profile.name.isidentifier() and profile.name not in drawn else "subject"
    for hook, names in _LIFE_CYCLE.items():
        if name := next((each for each in names if each in own), None):
            yield _function(f"{hook}({subject})", subject, name, own.pop(name), "")
    for name, method in list(own.items())[:_MOST_REQUESTS]:
        yield _function(f"request_{name.strip('_')}({subject}, text)", subject, name, method, "return ")
    if not own:
        yield f"def request_example({subject}, text):\n    return {subject}.your_method(text)"


def _function(head: str, subject: str, name: str, method: Method, verb: str) -> str:
    required = [each for each in method.parameters or () if each.required]
    texts = [each for each in required if verb and each.annotation.strip("'") in ("str", "")][:1]
    arguments = ", ".join(f"{each.name}={'text' if each in texts else '...'}" for each in required)
    call = f"{subject}{'' if name == CALL else '.' + name}({arguments})"
    if method.is_coroutine:
        return f"async def {head}:\n    {verb}await {call}"
    return f"def {head}:\n    {verb}{call}"
