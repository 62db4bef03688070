"""Describes a cure as data, so that it can be adapted to a subject before it is printed."""

from dataclasses import dataclass

_OPT_OUT = "If you never send it this way, name the ways that you do: --transport NAME, or --transport none."


@dataclass(frozen=True)
class Guard:
    """The step of a cure that makes the tokenizer safe to share: a call of `make_thread_safe`."""

    variable: str = "tok"
    strategy: str = ""
    remark: str = ""
    instead: str = ""
    """Advice to print instead of that call, for a subject that `make_thread_safe` cannot cure."""

    def __str__(self) -> str:
        if self.instead:
            return self.instead
        arguments = f'{self.variable}, "{self.strategy}"' if self.strategy else self.variable
        line = f"{self.variable} = tokstress.wrappers.make_thread_safe({arguments})"
        return f"{line}   # {self.remark}" if self.remark else line


@dataclass(frozen=True)
class Cure:
    """What to do about a finding. Its parts are printed in this order, each on a line of its own."""

    advice: str = ""
    """What to change in the user's own code."""
    guard: Guard | None = None
    lease: str = ""
    """If the cure needs a lease, the Python expression for the tokenizer to lease."""
    afterword: str = ""
    can_opt_out: bool = False
    """Whether to add that users who never use this transport can leave it out of the check."""

    def __str__(self) -> str:
        lines = [self.advice, str(self.guard or "")]
        if self.lease:
            lines.append(f"with tokstress.wrappers.lease({self.lease}) as own: ...")
        lines.append(self.afterword)
        if self.can_opt_out:
            lines.append(_OPT_OUT)
        return "\n".join(filter(None, lines))
