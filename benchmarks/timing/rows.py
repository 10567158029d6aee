"""What a benchmark is made of: a row gives, for each size, a trial of probity's job beside others' jobs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .bench import Bench

Words = Sequence[object]


def yardstick(name: str) -> str:
    """The name, in italics, of a job that does less than probity's or something else, and so is no peer."""
    return f"*{name}*"


NATIVE = yardstick("native")


@dataclass(frozen=True)
class Job:
    """Commands that run one after another in a new, empty folder. Their CPU times add up."""

    commands: Sequence[Words]
    env: Mapping[str, str] = field(default_factory=dict)
    statuses: Sequence[int] = (0,)
    work: Callable[[Path], float] | None = None
    """How much was done, from the file of standard output, where the sides cannot be asked for equal amounts."""


def job(*words: object) -> Job:
    """The job of one command."""
    return Job([words])


@dataclass(frozen=True)
class Trial:
    """probity's job, and the others by name."""

    ours: Job
    others: Mapping[str, Job]
    same_output: bool = False
    """Whether every job must print the same."""


@dataclass(frozen=True)
class Row:
    """One thing to time, at a small amount, a usual one and ten times the usual one."""

    name: str
    unit: str
    small: int
    usual: int
    packages: Sequence[str]
    trial: Callable[[Bench, int], Trial]
    examples: Sequence[str] = ()
    """The cargo examples that it runs."""

    @property
    def amounts(self) -> tuple[int, int, int]:
        return self.small, self.usual, 10 * self.usual
