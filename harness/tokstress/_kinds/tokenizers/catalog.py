"""Lists the calls worth trying on a subject: those of its kind, and those that its signatures suggest."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tokstress._core.calls import CALL, Call
from tokstress._core.guesses import Guesses
from tokstress._core.subject import Parameter, Profile
from tokstress._core.values import MARK
from tokstress._kinds.tokenizers.libraries import is_another_librarys
from tokstress._kinds.tokenizers.operations import DECODE_STREAM
from tokstress._kinds.tokenizers.tokenizer import TOKENIZER
from tokstress._subjects import kinds
from tokstress._subjects.constants import is_marker
from tokstress._subjects.kind import BuiltInKind, Samples
from tokstress._subjects.profile import TOKENIZER_METHODS

TEXT = (
    "The harbour keeper said that the boats come back before the rain, and the market by the old stone "
    "bridge keeps bread for them all night."
)
OTHER_TEXT = "Every morning she was down at the river early, when the wind was cold and the light still new."
_USUAL_SPECIAL_TOKENS = ("<|endoftext|>", "[SEP]", "</s>")

_MOST_WORDS = 24
_MOST_VALUES = 5
_NESTED = ({"return_tensors": "np"}, {"truncation": True, "max_length": 8})
"""Values to try for an option that takes a dictionary of further options."""

KNOWN_METHODS = (*TOKENIZER_METHODS, DECODE_STREAM)

_KNOWN_TO_SCENARIOS = (
    "add_tokens",
    "add_special_tokens",
    "get_vocab",
    "get_added_vocab",
    "get_chat_template",
)
_MORE_OPTIONS = ("text_pair", "is_split_into_words", "return_attention_mask", "return_token_type_ids")

# Names of methods that probably change the subject. The oracle expects calls to change nothing, so calling
# one would raise a false alarm. This list is not a safety measure: the sandbox is what keeps guesses
# harmless.
_CHANGES = re.compile(
    r"^(add|append|attach|bind|change|clear|close|commit|configure|connect|disable|drop|dump|enable|exec|"
    r"execute|exit|export|extend|fit|flush|init|insert|kill|learn|load|log|open|pop|post|put|register|reload|"
    r"rename|replace|reset|resize|restart|restore|select|set|setup|shutdown|start|stop|swap|switch|train|"
    r"update|use|with)(_|$)|(^|_)(delete|push|remove|save|store|write)(_|$)"
)
# Parameters that name a place or a command, for which a sample text would be meaningless.
_PLACE_PARAMETER = re.compile(r"path|file|dir|folder|url|uri|host|repo|name|key|command|cmd")
# Parameters about timing. A guessed value could make a sound call wait for minutes, or give up at once.
_TIMING_PARAMETER = re.compile(r"delay|sleep|wait|timeout|deadline|block|retr|workers|threads")
_LIMIT = re.compile(r"len|limit|max|size|width|count|budget|keep|trunc|pad|^n$|^n_|^num")


def encodes(method: str) -> bool:
    """Return whether the method's name says that it encodes text."""
    return bool(re.match(r"__call__$|a?(batch_)?(encode|tokeni[sz]e)(?!r)", method))


def is_named_like_a_change(method: str) -> bool:
    return bool(_CHANGES.search(method.rpartition(".")[2]))


def is_not_to_be_guessed(parameter: str) -> bool:
    return bool(_PLACE_PARAMETER.search(parameter) or _TIMING_PARAMETER.search(parameter))


def guesses(profile: Profile, declared: Iterable[Call], is_a_tokenizer: bool) -> Guesses:
    """Return the rules that tell known and declared calls from calls that are only guessed."""
    samples = samples_for(profile, [])
    own_kinds = list(usual(profile, samples))
    methods = {*KNOWN_METHODS, *_KNOWN_TO_SCENARIOS, "__len__", *(each.method for each in own_kinds)}
    is_called_like_a_library = is_a_tokenizer and (profile.kind != TOKENIZER or "encode" in profile.methods)
    if not is_called_like_a_library and not (CALL in profile.methods and profile.methods[CALL].usage):
        methods.discard(CALL)  # on any other object, `__call__` could do anything
    options = (name for each in (*own_kinds, *kinds.named(TOKENIZER).calls(samples)) for name in each.options)
    return Guesses(frozenset(methods), frozenset([*options, *_MORE_OPTIONS]), tuple(declared))


def takes_text(call: Call) -> bool:
    return (
        any(each in call.key for each in (TEXT, OTHER_TEXT))
        or MARK in call.key
        or any(type(e) is str for e in call.args)
    )


def special_tokens(profile: Profile) -> tuple[str, ...]:
    return profile.special_tokens or _USUAL_SPECIAL_TOKENS


def samples_for(profile: Profile, ids: list[int]) -> Samples:
    spelt = " and ".join(special_tokens(profile))
    return Samples(
        TEXT,
        OTHER_TEXT,
        f"Say {spelt} to me.",
        (ids * 12)[:12] or [*range(5, 17)],
        TEXT.split()[:6],
        profile.torch_loaded,
        profile.strings,
        tuple(filter(is_marker, profile.strings)),
        profile.image_token,
        holds_compiled=profile.holds_compiled,
    )


def by_name(s: Samples) -> dict[str, Any]:
    """Return the value of each variable name that a declared call may use."""
    plain = {"text": s.text, "other_text": s.other_text, "ids": s.ids, "tokens": s.tokens}
    return plain | {"texts": s.texts, "messages": s.messages}


def usual(profile: Profile, samples: Samples) -> Iterable[Call]:
    """Return the calls that subjects of this profile's kind usually support."""
    kind = kinds.named(profile.kind)
    return kind.calls_for(profile, samples) if isinstance(kind, BuiltInKind) else kind.calls(samples)


def candidates(profile: Profile, samples: Samples) -> dict[str, list[Call]]:
    """Return the calls to try for each method, simplest first. The subject may not support all of them."""
    by_method: dict[str, list[Call]] = {}
    for call in usual(profile, samples):
        if call.method in profile.methods:
            by_method.setdefault(call.method, []).append(call)
    for name, method in profile.methods.items():
        is_unknown = name not in KNOWN_METHODS
        if method.parameters is None or (
            is_unknown and (method.is_constructor or is_named_like_a_change(name))
        ):
            continue
        if is_another_librarys(profile) and not method.is_added:
            continue
        calls = by_method.get(name, [])
        required = [each for each in method.parameters if each.required]
        if not calls or len(required) > len(calls[0].args):
            guessed = _guessed(name, required, samples)
            calls = [guessed] if guessed else calls
        if calls:
            variants = _own_variants(calls[0], method.parameters[len(calls[0].args) :], calls, samples)
            by_method[name] = [*calls, *(() if "." in name else variants)]
    return by_method


def _guessed(method: str, required: list[Parameter], samples: Samples) -> Call | None:
    values = [_guess(each, samples, first=each is required[0]) for each in required]
    if not values or any(value is None for value in values) or type(values[0]) is bool:
        return None
    # Pass the first by position, as it may be positional-only, and the rest by name, as they may be
    # keyword-only.
    return Call(
        method, (values[0],), {each.name: v for each, v in zip(required[1:], values[1:], strict=True)}
    )


def _guess(parameter: Parameter, samples: Samples, *, first: bool) -> Any:
    """Guess a parameter's value from its name and annotation. Return None if there is no good guess."""
    name, annotation = parameter.name.lower(), parameter.annotation.lower()
    many = bool(re.search(r"list|sequence|iterable|tuple", annotation))
    if is_not_to_be_guessed(name) or "path" in annotation:
        return None
    if name in ("image", "images"):
        return samples.image
    if "bool" in annotation:
        return True
    if re.search(r"messages|conversation|chat", name):
        return samples.messages
    if re.search(r"ids$", name) or (many and "int" in annotation):
        return samples.ids
    if "int" in annotation or (_LIMIT.search(name) and "str" not in annotation):
        return 8
    if name == "tokens":
        return samples.tokens
    if (many and not annotation.startswith("str")) or (not annotation and re.search(r"[^s]s$|batch", name)):
        return samples.texts
    return samples.text if "str" in annotation or not annotation or first else None


def _own_variants(
    plain: Call, parameters: tuple[Parameter, ...], known: list[Call], samples: Samples
) -> Iterator[Call]:
    """Yield the plain call with each of the method's own options changed in turn."""
    for each in parameters:
        if is_not_to_be_guessed(each.name):
            continue
        if any(list(call.options) == [each.name] for call in known[1:]):
            continue
        current = plain.options.get(each.name, each.default)
        args = plain.args
        if each.name in ("image", "images"):
            values: list[Any] = [samples.image] if samples.image_token is None else []
        elif type(current) is bool or (current is None and "bool" in each.annotation):
            values = [not current]
            args = (f"{samples.special_text} {samples.text}",) if args == (samples.text,) else args
            yield replace(plain, args=args)
        elif type(current) is int or (current is None and "str" not in each.annotation):
            # One value is below the text's length and truncates. The other is above it and pads.
            values = [4 if current == 8 else 8, 160]
        else:
            values = [v for v in re.findall(r"'(\w+)'", each.annotation) if v != current][:1]
            values = values or [{"left": "right", "right": "left"}.get(str(current), "left")]
        for value in values:
            yield replace(plain, args=args, options={**plain.options, each.name: value})


def hidden_options(words: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the settings to try for each word that may be an option.

    The other words are tried as its value.
    """
    safe = [word for word in words if not is_not_to_be_guessed(word)][:_MOST_WORDS]
    for word in safe:
        default = words[word]
        other_words = [each for each in safe if each != word]
        texts = ["right" if default == "left" else "left", *other_words][:_MOST_VALUES]
        by_type: dict[type, list[Any]] = {bool: [not default], int: [8, 160], float: [0.5, 8.0], str: texts}
        nested = [*_NESTED, *({each: 8} for each in texts[1:])]
        values = (by_type | {dict: nested}).get(type(default), [8, False, *texts, *_NESTED])
        yield from ({word: each} for each in values if each != default)
