"""This module declares each option once, for the commands, pytest, the library and the configuration.

Every pytest run imports it, so it must import nothing else of ours.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

_TYPE_OF_METAVAR = {"N": int, "MIB": int, "SECONDS": float, "PERCENT": float}


class Option(NamedTuple):
    flag: str
    metavar: str
    """The value's name in `--help`, which also gives its type. It is empty for a switch."""
    help: str
    takes: str = ""
    """The name of its type in `_run/inputs/schema.py`. It is empty if the configuration cannot set it."""
    plural: str = ""
    """If the option can be repeated, this is the configuration's key for the list."""
    scope: Literal["subject", "run"] = "subject"
    """This says whether each configured subject may have its own value, or the whole run has one."""

    @property
    def key(self) -> str:
        """The option's name in Python: in the parsed arguments, and in the loaded configuration."""
        return (self.plural or self.flag).replace("-", "_")

    def add(self, add_argument: Callable[..., Any], prefix: str = "", *, switch: object) -> None:
        """Add the option to a parser, with `switch` as its action if it takes no value.

        Its default is None, so that we can tell whether the user gave it.
        """
        details: dict[str, Any] = {"action": switch}
        if self.metavar:
            details = {
                "action": "append" if self.plural else "store",
                "type": _TYPE_OF_METAVAR.get(self.metavar, str),
                "metavar": self.metavar,
            }
        add_argument(
            f"--{prefix}{self.flag}",
            dest=prefix.replace("-", "_") + self.key,
            default=None,
            help=f"{self.help}; repeatable" if self.plural else self.help,
            **details,
        )


STRATEGY = Option(
    "strategy",
    "NAME",
    "none, lock, thread-local, queue, fast, protect, deepcopy-queue or module:callable",
    "strategies",
    plural="strategies",
)
SUPERVISION = (
    Option("timeout", "SECONDS", "report a hang if no call ends in this time (default: 10)", "seconds"),
    Option("max-memory", "MIB", "each process's limit (default: from the subject's size)", "memory"),
    Option("trust-remote-code", "", "let a hub model run its own code", "switch"),
)
OUTPUTS = (
    Option("json", "FILE", "write the report here"),
    Option("junit", "FILE", "write it as JUnit XML"),
    Option("html", "FILE", "write it as one self-contained page"),
    Option("markdown", "FILE", "write it as Markdown, for a job summary"),
)
CORPUS = (
    Option("corpus", "FILE", "your own texts: one to a line, JSON Lines, JSON, CSV or TSV", "text"),
    Option("corpus-field", "NAME", "the field or column that holds the texts, or a column's number", "text"),
    Option("corpus-format", "NAME", "lines, jsonl, json, csv or tsv (default: by the file's suffix)", "text"),
    Option(
        "corpus-encoding", "NAME", "such as cp1252, if it has no byte-order mark (default: utf-8)", "text"
    ),
    Option("corpus-delimiter", "CHAR", "',', ';', '|' or tab (default: the one in the header)", "text"),
    Option("corpus-skip-lines", "N", "ignore the corpus's first N lines, such as a title", "lines"),
)
OF_ANY_RUN = (
    STRATEGY,
    Option("seed", "N", "for generated calls and the corpus's sample (default: 0)", "integer", scope="run"),
    Option("budget", "SECONDS", "wall time for the whole run (default: fixed work)", "seconds", scope="run"),
    Option(
        "transport",
        "NAME",
        "a boundary that you rely on, or none (default: all)",
        "transports",
        plural="transports",
    ),
    *CORPUS,
    Option("sharing", "NAME", "whether a processor is per-request (default) or shared", "text"),
    Option("vocab-size", "N", "the logits processor must ban every id from N up", "size"),
    Option("logits-width", "N", "how wide the logits are (default: found by trying)", "size"),
    Option("prompt-ids", "ID,...", "end each prompt with these ids, to trigger the processor", "ids"),
    Option("leading-ids", "ID,...", "give one of these the top score at some steps, to trigger it", "ids"),
    Option("engine", "NAME", "vllm, vllm-v1, sglang or trtllm (default: told from the class)", "text"),
    Option(
        "params", "JSON", "one request's own parameters, for an engine's processor", "tables", plural="params"
    ),
    Option("device", "NAME", "where logits live: cpu (default), cuda or hpu", "text"),
    *OUTPUTS,
    *SUPERVISION,
)
CALL = Option(
    "call", "CALL", "a call of yours that changes nothing, such as 'count(text)'", "calls", plural="calls"
)
REQUESTS = Option("requests", "FILE_OR_MODULE", "your functions that say what a request is", "text")
JOBS = Option("jobs", "N", "scenarios to run side by side (default: the usable cores)", "count", scope="run")
OF_A_CHECK = (
    Option("scenario", "GLOB", "run only these", "scenarios", plural="scenarios"),
    REQUESTS,
    CALL,
    Option("against", "REFERENCE", "a target whose results it must give, for the parity.* scenarios", "text"),
    Option("python", "PATH", "run the subject in this environment; its folder or its python", "text"),
    Option("against-python", "PATH", "run the reference (default: the same target) in this one", "text"),
    JOBS,
    Option("frozen", "", "the tokenizer is never changed, so changes are not tried", "switch"),
    *OF_ANY_RUN,
)
OF_A_WATCH = (
    Option("passive", "", "never pause the program"),
    Option("keep-text", "", "let the report quote the start of each colliding call's text"),
)
LIMITS = (
    Option("max-slowdown", "PERCENT", "the slowdown allowed (default: 10)", "percent", scope="run"),
    Option(
        "max-memory-growth",
        "PERCENT",
        "the growth allowed in memory or pickle size (default: 10)",
        "percent",
        scope="run",
    ),
)
CONFIGURABLE = tuple(each for each in (*OF_A_CHECK, *LIMITS) if each.takes)
SHARD = Option("shard", "I/N", "run one part of N; `tokstress report` merges them")
CONFIG = Option("config", "FILE", "read [tool.tokstress] here (default: the nearest pyproject.toml)")
