"""`report` in each format, beside the tools that read gcov's files."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from . import c_program
from .bench import Bench
from .rows import Job, Row, Trial, Words, job, yardstick


@cache
def store(bench: Bench, functions: int) -> Path:
    path = bench.scratch / f"store-{functions}"
    bench.run(bench.probity, "cov", "-o", path, "--", c_program.built(bench, functions))
    return path


@cache
def gcov_folder(bench: Bench, functions: int) -> Path:
    """Holds the counts of the same run of the same program."""
    program = c_program.built(bench, functions, "--coverage")
    bench.run(program)
    return program.parent


def gcov(*options: str) -> Callable[[Path], list[Words]]:
    return lambda folder: [["gcov", "--branch-probabilities", *options, *sorted(folder.glob("*.gcda"))]]


def lcov(folder: Path) -> list[Words]:
    return [["lcov", "--rc", "lcov_branch_coverage=1", "--capture", "--directory", folder, "-o", "lcov.info"]]


def genhtml(folder: Path) -> list[Words]:
    return [*lcov(folder), ["genhtml", "--branch-coverage", "lcov.info", "-o", "html"]]


def gcovr(folder: Path) -> list[Words]:
    return [["gcovr", "--root", folder.parent, "--xml", "report.xml", folder]]


def row(form: str, peer: str, package: str, commands: Callable[[Path], list[Words]]) -> Row:
    def trial(bench: Bench, functions: int) -> Trial:
        ours = job(bench.probity, "report", store(bench, functions), "--format", form, "-o", "report")
        return Trial(ours, {peer: Job(commands(gcov_folder(bench, functions)))})

    return Row(f"report-{form}", "functions", 2, 100, [package], trial)


# Debian has nothing that writes SARIF or drcov, so gcov's cheapest report stands beside those too.
SUMMARY = gcov("--no-output")

ROWS = [
    row("text", "gcov -n", "gcc", SUMMARY),
    row("json", "gcov -j", "gcc", gcov("--json-format", "--stdout")),
    row("lcov", "lcov", "lcov", lcov),
    row("cobertura", "gcovr", "gcovr", gcovr),
    row("html", "lcov, genhtml", "lcov", genhtml),
    row("sarif", yardstick("gcov -n"), "gcc", SUMMARY),
    row("drcov", yardstick("gcov -n"), "gcc", SUMMARY),
]
