"""Runs the jobs of a trial in turns, and takes the medians of their CPU time and peak memory."""

import hashlib
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median

from .bench import C_SOURCES, Bench, Failure
from .rows import Job, Trial

BRIEF = 0.1
"""A round of fewer CPU-seconds than this is noisy and cheap, so it is repeated more often."""
MORE_OFTEN = 5


@dataclass(frozen=True)
class Sample:
    """One run of a job."""

    seconds: float
    megabytes: float
    work: float
    output_digest: bytes


@dataclass(frozen=True)
class Comparison:
    """Medians over the rounds. The other job's time is scaled to the work that probity did."""

    ours_seconds: float
    other_seconds: float
    ratio: float
    ours_megabytes: float
    other_megabytes: float


@cache
def stopwatch(bench: Bench) -> Path:
    bench.run("gcc", "-O2", "-o", "stopwatch", C_SOURCES / "stopwatch.c")
    return bench.scratch / "stopwatch"


def sample(bench: Bench, job: Job) -> Sample:
    seconds = megabytes = 0.0
    with tempfile.TemporaryDirectory(dir=bench.scratch) as name:
        output, errors, figures = (Path(name, file) for file in ("stdout", "stderr", "figures"))
        for words in job.commands:
            with output.open("ab") as stdout, errors.open("wb") as stderr:
                subprocess.run(
                    [str(word) for word in (stopwatch(bench), figures, *words)],
                    cwd=name,
                    env={**bench.environment(), **job.env},
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    check=True,
                )
            status, cpu, kilobytes = figures.read_text().split()
            if int(status) not in job.statuses:
                raise Failure.of(words, int(status), output.read_bytes()[-500:] + errors.read_bytes())
            seconds += float(cpu)
            megabytes = max(megabytes, int(kilobytes) * 1024 / 1e6)
        work = job.work(output) if job.work else 1
        return Sample(seconds, megabytes, work, hashlib.sha256(output.read_bytes()).digest())


def one_round(bench: Bench, trial: Trial) -> tuple[Sample, dict[str, Sample]]:
    others = {name: sample(bench, job) for name, job in trial.others.items()}
    ours = sample(bench, trial.ours)
    for name, other in others.items():
        if trial.same_output and other.output_digest != ours.output_digest:
            raise Failure(f"the output differs from that of {name}")
    return ours, others


def compare(bench: Bench, trial: Trial, pairs: int) -> dict[str, Comparison]:
    """probity's job against each of the others."""
    rounds = [one_round(bench, trial)]
    ours, others = rounds[0]
    brief = ours.seconds + sum(other.seconds for other in others.values()) < BRIEF
    rounds += (one_round(bench, trial) for _ in range(pairs * (MORE_OFTEN if brief else 1) - 1))
    return {name: summarise([(ours, others[name]) for ours, others in rounds]) for name in trial.others}


def summarise(pairs: list[tuple[Sample, Sample]]) -> Comparison:
    times = [(ours.seconds, other.seconds * ours.work / other.work) for ours, other in pairs]
    return Comparison(
        ours_seconds=median(ours for ours, _ in times),
        other_seconds=median(other for _, other in times),
        ratio=median(ours / other for ours, other in times),
        ours_megabytes=median(ours.megabytes for ours, _ in pairs),
        other_megabytes=median(other.megabytes for _, other in pairs),
    )


def show_commands(trial: Trial) -> None:
    for job in (trial.ours, *trial.others.values()):
        for words in job.commands:
            print("   ", shlex.join(map(str, words)), file=sys.stderr)
