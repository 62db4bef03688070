"""What a scenario plugin is written with. The built-in scenarios use nothing else."""

from tokstress._check.registry import scenario
from tokstress._check.subject import Subject
from tokstress._data.calls import DECODE_STREAM, Call
from tokstress._data.errors import Skip
from tokstress._data.plans import Plan, Race, Serial, Stress
from tokstress._engine.builtin import builtin_tokenizer

__all__ = [
    "DECODE_STREAM",
    "Call",
    "Plan",
    "Race",
    "Serial",
    "Skip",
    "Stress",
    "Subject",
    "builtin_tokenizer",
    "scenario",
]
