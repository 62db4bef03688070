"""Writes a subject and its calls as Python source.

Text from a report is quoted, unless it is an identifier.
"""

import inspect
import keyword
import os
import pprint
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokstress._core import operations, values
from tokstress._core.calls import CALL, EDIT, IGNORED, READ, WRITE, Call
from tokstress._core.errors import UsageError
from tokstress._core.subject import STRATEGIES, Recipe
from tokstress._core.wording import spell
from tokstress._subjects import builtin
from tokstress._subjects.building import locate

_INLINE = 40
_FAST = "from transformers import PreTrainedTokenizerFast"


def is_name(word: str) -> bool:
    return word.isidentifier() and not keyword.iskeyword(word)


def _attribute(on: str, path: str) -> str:
    for word in path.split("."):
        on = f"{on}.{word}" if is_name(word) else f"getattr({on}, {word!r})"
    return on


def _function(head: str, lines: Sequence[str]) -> str:
    return f"def {head}:\n" + textwrap.indent("\n".join(lines), "    ")


def _located(path: str, recipe: Recipe) -> str:
    found = locate(path, recipe.roots)
    return os.path.abspath(found) if found.exists() else path


def folders(recipe: Recipe) -> list[str]:
    """Return the folders that hold the user's own modules."""
    homes = [spec.rpartition(":")[0] for spec in (recipe.target, recipe.strategy) if ":" in spec]
    found = (
        os.path.dirname(_located(each, recipe)) if each.endswith(".py") else root
        for each in homes
        for root in recipe.roots
    )
    return list(dict.fromkeys(found))


def _imported(spec: str) -> tuple[str, str]:
    """Return a line that imports a callable's module, and an expression for the callable."""
    home, _, name = spec.rpartition(":")
    module = os.path.basename(home).removesuffix(".py") if home.endswith(".py") else home
    if all(map(is_name, module.split("."))):
        return f"import {module}", _attribute(module, name)
    return "import importlib", _attribute(f"importlib.import_module({module!r})", name)


def build(recipe: Recipe) -> str:
    """Return the source of the script's `build()` function, and of the helpers that it needs."""
    helpers: list[str] = []
    if recipe.source == "builtin":
        maker = getattr(builtin, f"_{recipe.target.removeprefix('builtin:')}")
        helpers = [inspect.getsource(each).rstrip() for each in (builtin._numbered, maker)]
        names = [name for name in ("_WORDS", "_CHARACTERS", "_CHAT_TEMPLATE") if name in helpers[1]]
        values = (f"{name} = {_formatted(getattr(builtin, name))}" for name in names)
        helpers.insert(0, "\n".join(["from typing import Any\n", *values]))
        lines = [_FAST, "", f"backend, settings = {maker.__name__}()"]
        made = "PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=512, **settings)"
    elif recipe.source == "json":
        lines = [_FAST, ""]
        made = f"PreTrainedTokenizerFast(tokenizer_file={_located(recipe.target, recipe)!r})"
    elif recipe.source == "pretrained":
        lines = ["from transformers import AutoTokenizer", ""]
        trust = ", trust_remote_code=True" if recipe.trust_remote_code else ""
        made = f"AutoTokenizer.from_pretrained({_located(recipe.target, recipe)!r}{trust})"
    elif recipe.source == "pickle":
        raise UsageError("the subject was handed over as an object; check it as file.py:factory for a script")
    else:
        line, factory = _imported(recipe.target)
        lines, made = [line, ""], f"{factory}()"
    if recipe.strategy not in STRATEGIES:
        line, strategy = _imported(recipe.strategy)
        lines, made = [line, *lines], f"{strategy}({made})"
    elif recipe.strategy == "protect":
        lines = ["from tokstress.wrappers import protect", *lines, "protect()"]
    elif recipe.strategy != "none":
        lines = ["from tokstress.wrappers import make_thread_safe", *lines]
        made = f"make_thread_safe({made}, {recipe.strategy!r})"
    return "\n\n\n".join([*helpers, _function("build()", [*lines, f"return {made}"])])


def requests(recipe: Recipe) -> str:
    """Return the source of the script's `requests()` function, which imports the user's file of requests."""
    if not recipe.requests:
        return _function("requests()", ["return None"])
    if not recipe.requests.endswith(".py"):
        return _function(
            "requests()", ["import importlib", "", f"return importlib.import_module({recipe.requests!r})"]
        )
    path = _located(recipe.requests, recipe)
    name = os.path.basename(path).removesuffix(".py")
    lines = [
        "import importlib.util",
        "",
        f"path, name = {path!r}, {name!r}",
        'while name in sys.modules and getattr(sys.modules[name], "__file__", None) != path:',
        '    name += "_"',
        "if name not in sys.modules:",
        "    sys.path.append(os.path.dirname(path))",
        "    spec = importlib.util.spec_from_file_location(name, path)",
        "    spec.loader.exec_module(sys.modules.setdefault(name, importlib.util.module_from_spec(spec)))",
        "return sys.modules[name]",
    ]
    return _function("requests()", lines)


def _formatted(value: Any) -> str:
    return pprint.pformat(value, width=100, compact=True, sort_dicts=False)


class Calls:
    """Collects a script's source: a function for each call, and a constant for each long argument."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self._constants: dict[str, str] = {}
        self._names: dict[Call, str] = {}
        self.functions: list[str] = []

    @property
    def constants(self) -> list[str]:
        return [f"{name} = {value}" for value, name in self._constants.items()]

    def name(self, call: Call, wanted: str = "") -> str:
        if wanted or call not in self._names:
            name = wanted or f"call_{len(self.functions) + 1}"
            self._names.setdefault(call, name)
            self.functions.append(_function(f"{name}({self.subject})", list(self._body(call))))
        return wanted or self._names[call]

    def listed(self, calls: Sequence[Call]) -> str:
        return f"[{', '.join(map(self.name, calls))}]"

    def _value(self, value: Any) -> str:
        if values.is_packed(value) and "image" in value:
            height, width, seed = map(int, value["image"])
            return f"numpy.random.default_rng({seed}).integers(0, 256, ({height}, {width}, 3), numpy.uint8)"
        if values.is_packed(value):
            return f"pickle.loads(base64.b64decode({str(value['pickle'])!r}))"
        if len(repr(value)) <= _INLINE or not isinstance(value, str):
            return repr(value)
        return self._constants.setdefault(_formatted(value), f"TEXT_{len(self._constants) + 1}")

    def attribute(self, on: str, path: str) -> str:
        return _attribute(on, path)

    def arguments(self, args: Sequence[Any], options: Mapping[str, Any]) -> list[str]:
        named = (
            f"{name}={self._value(each)}" if is_name(name) else f"**{ {name: each}!r}"
            for name, each in options.items()
        )
        return [*map(self._value, args), *named]

    def call(self, on: str, method: str, args: Sequence[Any], options: Mapping[str, Any]) -> str:
        return (
            f"{on if method == CALL else _attribute(on, method)}({', '.join(self.arguments(args, options))})"
        )

    def _body(self, call: Call) -> Iterator[str]:
        tok, args = self.subject, call.args
        yield from (f"{_attribute(tok, name)} = {each!r}" for name, each in call.settings.items())
        packed = [each for each in (*args, *call.options.values()) if values.is_packed(each)]
        needed = set[str]()
        for each in packed:
            needed |= {"numpy"} if "image" in each else {"base64", "pickle"}
        if needed:
            yield from (f"import {each}" for each in sorted(needed))
            yield ""
        if body := operations.of(call).source(call, self):
            yield from body
        elif call.method in (EDIT, IGNORED):
            yield self.call(tok, args[0], args[1:], call.options)
        elif call.method == READ:
            yield f"return {_attribute(tok, args[0])}"
        elif call.method == WRITE:
            yield f"setattr({tok}, {args[0]!r}, {self._value(args[1])})"
        elif call.leased or ":" in call.method:
            raise UsageError(f"a script cannot make the call {spell(call)}")
        else:
            yield f"return {self.call(tok, call.method, args, call.options)}"
