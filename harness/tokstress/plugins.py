"""The public names with which a package adds a kind of plan, a kind of subject or a transport."""

from tokstress._plans.attempt import Attempt
from tokstress._plans.plan import Plan
from tokstress._subjects.invoke import ask
from tokstress._subjects.kind import Samples, SubjectKind
from tokstress._transports import registry
from tokstress._transports.transport import Task, Transport

__all__ = ["Attempt", "Plan", "Samples", "SubjectKind", "Task", "Transport", "ask", "transports"]


def transports() -> list[Transport]:
    """Return the transports that plugins have added."""
    return list(registry.added().values())
