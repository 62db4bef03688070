"""The public names for writing scenarios. The built-in scenarios use nothing else."""

from tokstress._core.calls import EDIT, FLOOD, READ, WRITE, Call
from tokstress._core.errors import NotApplicable, Skip
from tokstress._kinds.logits.churn import Churn
from tokstress._kinds.logits.collision import Collision
from tokstress._kinds.logits.on_device import OnDevice
from tokstress._kinds.logits.pace import Pace
from tokstress._kinds.logits.variation import Variation
from tokstress._kinds.tokenizers.crowd import Crowd
from tokstress._kinds.tokenizers.mirror import Mirror, Step
from tokstress._kinds.tokenizers.operations import DECODE_STREAM, RELOAD, VIA_PROCESSOR
from tokstress._plans.api.arguments import Arguments
from tokstress._plans.api.both_orders import BothOrders
from tokstress._plans.api.contest import Contest
from tokstress._plans.api.interrupt import Interrupt
from tokstress._plans.api.reuse import Reuse
from tokstress._plans.boundaries.copied import Copied
from tokstress._plans.boundaries.crossing import Crossing
from tokstress._plans.boundaries.drift import Drift
from tokstress._plans.boundaries.fork import Fork
from tokstress._plans.event_loop import Cancel, Stall
from tokstress._plans.plan import Plan
from tokstress._plans.programs.explore import Explore
from tokstress._plans.race.races import Race
from tokstress._plans.race.turns import Turns
from tokstress._plans.serial import Serial
from tokstress._plans.stress.stress import Stress
from tokstress._run.discovery import scenario
from tokstress._run.subject import Subject
from tokstress._subjects.builtin import builtin_tokenizer

__all__ = [
    "DECODE_STREAM",
    "EDIT",
    "FLOOD",
    "READ",
    "RELOAD",
    "VIA_PROCESSOR",
    "WRITE",
    "Arguments",
    "BothOrders",
    "Call",
    "Cancel",
    "Churn",
    "Collision",
    "Contest",
    "Copied",
    "Crossing",
    "Crowd",
    "Drift",
    "Explore",
    "Fork",
    "Interrupt",
    "Mirror",
    "NotApplicable",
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
    "Turns",
    "Variation",
    "builtin_tokenizer",
    "scenario",
]
