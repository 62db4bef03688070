"""A subject as data: how any process can build it, and what it turned out to offer."""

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
    target: str
    source: Literal["builtin", "pretrained", "json", "file", "module", "pickle", "command"]
    strategy: str = "none"
    trust_remote_code: bool = False
    roots: tuple[str, ...] = ()
    """Folders in which local files and modules are looked for, after the current one."""
    pickled: str = ""
    """A factory that was handed over as an object: cloudpickle, zlib, base64."""
    sharing: str = "per-request"
    """For a logits processor: whether the factory is called for each request, or once for all."""
    vocab_size: int | None = None
    """For a logits processor that is a constraint: ids from here up must be banned."""
    device: str = "cpu"
    copied_by: str = ""
    """The subject is a copy, made over this transport."""
    logits_width: int | None = None
    prompt_ids: tuple[int, ...] = ()
    leading_ids: tuple[int, ...] = ()
    """What the user says that a logits processor needs in order to act."""
    engine: str = ""
    params: tuple[str, ...] = ()
    """For a serving engine's processor: each is one request's own, as a JSON object."""
    against: "Recipe | None" = None
    """The reference, whose results it must give."""
    requests: str = ""
    """The file or module in which the user says what a request is."""
    python: str = ""
    """The path of the Python under which it is built and called. Empty for our own."""

    @property
    def label(self) -> str:
        """In a test's name."""
        return self.target if self.strategy == "none" else f"{self.target}-{self.strategy}"

    def __str__(self) -> str:
        return self.target if self.strategy == "none" else f"{self.target} [{self.strategy}]"


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str
    required: bool
    default: Any = None
    """Only if it is a bool, number or string."""


@dataclass(frozen=True)
class Method:
    listed: bool
    """`dir()` shows it; it is not just something that `__getattr__` hands out."""
    is_coroutine: bool = False
    parameters: tuple[Parameter, ...] | None = None
    """Only for methods written outside transformers, whose options we cannot know beforehand."""
    is_constructor: bool = False
    flags: tuple[tuple[str, bool], ...] = ()
    """With their defaults, if it needs no argument."""
    is_added: bool = True
    """It is not one of a tokenizer library's own."""
    usage: str = ""
    """For a method of a library's model or pipeline, the way in which it is called."""
    takes_records: bool = False
    """One of its parameters is annotated with a class of the user's, such as a dataclass or an enum."""
    is_generator: bool = False
    """For one of the user's requests. An asynchronous generator is a coroutine too."""


@dataclass(frozen=True)
class Profile:
    """What a subject was seen to have, before any call was made."""

    kind: str
    root: str
    """The first word of an attribute path into it. Finding ids hold such paths, so this never changes."""
    type_name: str
    methods: Mapping[str, Method]
    attributes: Mapping[str, Any]
    public_names: tuple[str, ...]
    """Of the methods and attributes of the tokenizer that it wraps."""
    special_tokens: tuple[str, ...]
    own_settings: tuple[str, ...]
    """Its own public attributes that hold a number, a truth value or a text."""
    parameters: tuple[Parameter, ...]
    """The positional parameters of its `__call__`, if a factory made it."""
    leasable: bool
    torch_loaded: bool
    holds: tuple[str, ...] = ()
    """The paths of the tokenizers in it, such as `.embedder.tokenizer`."""
    has_weights: bool = False
    has_costly_calls: bool = False
    """A call may run a model or much Python, so races try only a share of its lines."""
    forwards_unknown_methods: bool = False
    """It hands any method that it lacks to a tokenizer that it holds, which may lack it too."""
    name: str = ""
    """What findings call it, if it is no tokenizer."""
    strings: tuple[str, ...] = ()
    """Those that its own code holds."""
    image_token: str | None = None
    """For a processor that takes images: what stands for one in a text, which may be nothing."""
    holds_compiled: bool = False
    """It is, or holds, a tokenizer of tokenizers 1.0."""
