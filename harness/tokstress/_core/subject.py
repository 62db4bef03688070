"""Describes a subject as data: how to build it (`Recipe`), and what it has (`Profile`)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

BUILTINS = {
    "bpe": "byte-level BPE with a pad token and a chat template",
    "wordpiece": "WordPiece with [CLS] and [SEP]",
    "unigram": "Unigram with a closing </s>",
}
DEFAULT_TARGET = "builtin:bpe"
STRATEGIES = {
    "none": "the target as it is",
    "lock": "one call at a time",
    "thread-local": "a replica for each thread",
    "queue": "a bounded pool of replicas",
    "fast": "the queue, with a faster engine and a cache of pieces where they are exact",
    "protect": "every tokenizer in the process is guarded, and nothing is copied",
    "deepcopy-queue": "a baseline: deep copies, and one more whenever none is free",
}
SHARING = ("per-request", "shared")
DEVICES = ("cpu", "cuda", "hpu")


@dataclass(frozen=True)
class Recipe:
    """Everything that a process needs in order to build the subject."""

    target: str
    source: Literal["builtin", "pretrained", "json", "file", "module", "pickle", "command"]
    strategy: str = "none"
    trust_remote_code: bool = False
    roots: tuple[str, ...] = ()
    """Folders in which local files and modules are looked for, after the current one."""
    pickled: str = ""
    """A factory that was passed as an object, encoded with cloudpickle, then zlib, then base64."""
    sharing: str = "per-request"
    """For a logits processor: whether the factory is called for each request, or once for all."""
    vocab_size: int | None = None
    """For a logits processor that constrains output: the size of the vocabulary.

    Higher ids must be banned.
    """
    device: str = "cpu"
    copied_by: str = ""
    """If the subject is to be a copy, the name of the transport that copies it."""
    logits_width: int | None = None
    """The number of columns that a logits processor's scores must have."""
    prompt_ids: tuple[int, ...] = ()
    """The ids that a logits processor needs at the end of each prompt before it acts."""
    leading_ids: tuple[int, ...] = ()
    """The ids that must sometimes have the highest score before a logits processor acts."""
    engine: str = ""
    params: tuple[str, ...] = ()
    """For a serving engine's processor: sets of request parameters, each a JSON object."""
    against: "Recipe | None" = None
    """The recipe of a reference whose results the subject must match."""
    requests: str = ""
    """The file or module that defines the user's request functions."""
    python: str = ""
    """The path of the Python interpreter that builds and calls the subject. Empty means this one."""

    @property
    def label(self) -> str:
        """The subject's name as it appears in the name of a test."""
        return self.target if self.strategy == "none" else f"{self.target}-{self.strategy}"

    def __str__(self) -> str:
        return self.target if self.strategy == "none" else f"{self.target} [{self.strategy}]"


@dataclass(frozen=True)
class Parameter:
    """One parameter of a subject's method."""

    name: str
    annotation: str
    required: bool
    default: Any = None
    """The default value if it is a bool, number or string, and otherwise None."""


@dataclass(frozen=True)
class Method:
    """What inspecting one method of a subject showed."""

    listed: bool
    """Whether `dir()` shows the method. A method that only `__getattr__` provides is not listed."""
    is_coroutine: bool = False
    parameters: tuple[Parameter, ...] | None = None
    """The parameters of a method written outside transformers. None for any other method."""
    is_constructor: bool = False
    flags: tuple[tuple[str, bool], ...] = ()
    """The method's boolean options with their defaults, if it has no required argument."""
    is_added: bool = True
    """Whether the method was added by a wrapper, and is not a tokenizer library's own."""
    usage: str = ""
    """For a method of a library's model or pipeline, how it is called, such as "embed" or "generate"."""
    takes_records: bool = False
    """Whether a parameter is annotated with one of the user's classes, such as a dataclass or an enum."""
    is_generator: bool = False
    """Whether a request function is a generator. An asynchronous generator also sets `is_coroutine`."""


@dataclass(frozen=True)
class Profile:
    """What inspecting a subject showed, before any call was made."""

    kind: str
    root: str
    """The first word of attribute paths into the subject. Finding ids include it, so it must not change."""
    type_name: str
    methods: Mapping[str, Method]
    attributes: Mapping[str, Any]
    public_names: tuple[str, ...]
    """The public methods and attributes of the tokenizer that the subject wraps."""
    special_tokens: tuple[str, ...]
    own_settings: tuple[str, ...]
    """The subject's own public attributes that hold a number, a bool or a string."""
    parameters: tuple[Parameter, ...]
    """The positional parameters of the subject's `__call__`, if a factory made the subject."""
    leasable: bool
    torch_loaded: bool
    holds: tuple[str, ...] = ()
    """The attribute paths of the tokenizers that the subject holds, such as `.embedder.tokenizer`."""
    has_weights: bool = False
    has_costly_calls: bool = False
    """Whether a call may run a model or a lot of Python. Races then pause at only some of its lines."""
    forwards_unknown_methods: bool = False
    """Whether the subject forwards unknown methods to a tokenizer that it holds, which may lack them too."""
    name: str = ""
    """The variable name that findings use for a subject that is not a tokenizer."""
    strings: tuple[str, ...] = ()
    """The string constants found in the subject's own code."""
    image_token: str | None = None
    """For a processor that takes images: the text that stands for an image in a prompt. It may be empty."""
    holds_compiled: bool = False
    """Whether the subject is, or holds, a tokenizer of tokenizers 1.0."""
