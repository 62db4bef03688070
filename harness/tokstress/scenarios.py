"""What a scenario plugin is written with. The built-in scenarios use nothing else."""

from tokstress._check.registry import scenario
from tokstress._check.subject import Subject
from tokstress._data.audits import (
    Arguments,
    Cancel,
    Churn,
    Collision,
    Contest,
    Copied,
    Crossing,
    Crowd,
    Drift,
    Fork,
    Mirror,
    OnDevice,
    Pace,
    Plan,
    Reuse,
    Stall,
    Step,
    Variation,
)
from tokstress._data.calls import DECODE_STREAM, FLOOD, READ, RELOAD, VIA_PROCESSOR, WRITE, Call
from tokstress._data.errors import Skip
from tokstress._data.plans import Race, Serial, Stress
from tokstress._engine.builtin import builtin_tokenizer

__all__ = [
    "DECODE_STREAM",
    "FLOOD",
    "READ",
    "RELOAD",
    "VIA_PROCESSOR",
    "WRITE",
    "Arguments",
    "Call",
    "Cancel",
    "Churn",
    "Collision",
    "Contest",
    "Copied",
    "Crossing",
    "Crowd",
    "Drift",
    "Fork",
    "Mirror",
    "OnDevice",
    "Pace",
    "Plan",
    "Race",
    "Reuse",
    "Serial",
    "Skip",
    "Stall",
    "Step",
    "Stress",
    "Subject",
    "Variation",
    "builtin_tokenizer",
    "scenario",
]
