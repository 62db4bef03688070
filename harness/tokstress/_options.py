"""Each option, once: for the commands, pytest and the configuration. Every pytest run imports this."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple


class Option(NamedTuple):
    flag: str
    metavar: str
    """Empty for a switch."""
    help: str
    takes: str = ""
    """The kind of value that it has in the configuration, if it is a key there and no list."""
    plural: str = ""
    """Its key, if it is repeatable."""
    of: Literal["subject", "run"] = "subject"

    @property
    def key(self) -> str:
        return (self.plural or self.flag).replace("-", "_")

    def add(self, add: Callable[..., Any], prefix: str = "", *, switch: object) -> None:
        """With no default, so that what was given can be told. `switch` is the action for a switch."""
        more = {"action": switch}
        if self.metavar:
            kind = {"N": int, "MIB": int, "SECONDS": float, "PERCENT": float}.get(self.metavar, str)
            more = {"action": "append" if self.plural else "store", "type": kind, "metavar": self.metavar}
        words = self.help + "; repeatable" * bool(self.plural)
        add(
            f"--{prefix}{self.flag}",
            dest=prefix.replace("-", "_") + self.key,
            default=None,
            help=words,
            **more,
        )


STRATEGY = Option(
    "strategy",
    "NAME",
    "none, lock, thread-local, queue, fast, protect, deepcopy-queue or module:callable",
    plural="strategies",
)
SUPERVISION = (
    Option("timeout", "SECONDS", "with no call ending for this long, it hangs (default: 10)", "seconds"),
    Option("max-memory", "MIB", "for any one process (default: from the subject's size)", "memory"),
    Option("trust-remote-code", "", "let a hub model run its own code", "switch"),
)
OUTPUTS = (
    Option("json", "FILE", "write the report here"),
    Option("junit", "FILE", "write it as JUnit XML"),
    Option("html", "FILE", "write it as one self-contained page"),
    Option("markdown", "FILE", "write it as Markdown, for a job summary"),
)
OF_ANY_RUN = (
    STRATEGY,
    Option("seed", "N", "for generated calls and the corpus's sample (default: 0)", "seed", of="run"),
    Option("budget", "SECONDS", "wall time for the whole run (default: fixed work)", "seconds", of="run"),
    Option("transport", "NAME", "a boundary that you rely on, or none (default: all)", plural="transports"),
    Option("corpus", "FILE", "your own texts: one to a line, JSON Lines or CSV", "text"),
    Option("corpus-field", "NAME", "the field or column that holds them, if that is unclear", "text"),
    Option("sharing", "NAME", "of a logits processor: per-request (default) or shared", "sharing"),
    Option("vocab-size", "N", "the logits processor must ban every id from N up", "size"),
    Option("logits-width", "N", "how wide the logits are (default: found by trying)", "size"),
    Option("prompt-ids", "ID,...", "end each prompt with these, to make the processor act", "ids"),
    Option("leading-ids", "ID,...", "put one of these first at some steps, to make it act", "ids"),
    Option("engine", "NAME", "vllm, vllm-v1, sglang or trtllm (default: told from the class)", "engine"),
    Option("params", "JSON", "one request's own parameters, for an engine's processor", plural="params"),
    Option("device", "NAME", "where logits live: cpu (default), cuda or hpu", "device"),
    *OUTPUTS,
    *SUPERVISION,
)
CALL = Option("call", "CALL", "a call of yours that changes nothing, such as 'count(text)'", plural="calls")
REQUESTS = Option("requests", "FILE_OR_MODULE", "your functions that say what a request is", "text")
JOBS = Option("jobs", "N", "scenarios to run side by side (default: the usable cores)", "count", of="run")
OF_A_CHECK = (
    Option("scenario", "GLOB", "run only these", plural="scenarios"),
    REQUESTS,
    CALL,
    Option("against", "REFERENCE", "a target whose results it must give, for the parity.* scenarios", "text"),
    JOBS,
    Option("frozen", "", "the tokenizer is never changed, so changes are not tried", "switch"),
    *OF_ANY_RUN,
)
OF_A_WATCH = (
    Option("passive", "", "never pause the program"),
    Option("keep-text", "", "let the report quote the start of each colliding call's text"),
)
LIMITS = (
    Option("max-slowdown", "PERCENT", "more time for any one workload (default: 10)", "percent", of="run"),
    Option("max-memory-growth", "PERCENT", "more memory or pickle size (default: 10)", "percent", of="run"),
)
SHARD = Option("shard", "I/N", "run one part of N; `tokstress report` merges them")
CONFIG = Option("config", "FILE", "read [tool.tokstress] here (default: the nearest pyproject.toml)")
