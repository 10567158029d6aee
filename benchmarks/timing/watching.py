"""The commands that watch a program, and the `Tool` API, on Debian's mawk, sed, zstd and bc."""

import random
from collections.abc import Callable
from functools import cache
from pathlib import Path

from .bench import Bench
from .rows import NATIVE, Job, Row, Trial, Words, yardstick

PACKAGES = ["mawk", "sed", "zstd", "bc"]
COUNT_WORDS = "{ for (i = 1; i <= NF; i++) seen[$i] += length($i) } END { for (word in seen) n++; print n }"
SWAP_WORDS = r"s/([a-m]+) ([a-z]+)/\2 \1/"

Watcher = Callable[[Bench], Words]


@cache
def workloads(bench: Bench, lines: int) -> list[Words]:
    """Four commands whose work is in proportion to `lines`, and takes each about as long."""
    dice = random.Random(0)
    words = ["".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=dice.randint(2, 9))) for _ in range(5000)]
    prose = [" ".join(dice.choices(words, k=10)) + "\n" for _ in range(lines)]
    text = bench.write(f"text-{lines}", "".join(prose))
    half = bench.write(f"half-{lines}", "".join(prose[::2]))
    sums = bench.write(f"sums-{lines}", f"scale = 20; for (i = 1; i <= {lines}; i++) s += i / 7; s\n")
    return [
        ["/usr/bin/mawk", COUNT_WORDS, text],
        ["/usr/bin/sed", "-E", SWAP_WORDS, half],
        ["/usr/bin/zstd", "-q", "-6", "--single-thread", "--no-asyncio", "-c", text],
        ["/usr/bin/bc", "-q", sums],
    ]


def under(watcher: Words, commands: list[Words], statuses: tuple[int, ...] = (0,)) -> Job:
    return Job([[*watcher, *command] for command in commands], statuses=statuses)


def probity(*words: str) -> Watcher:
    return lambda bench: [bench.probity, *words, "--"]


def example(name: str) -> Watcher:
    return lambda bench: [bench.examples / name]


def row(name: str, usual: int, ours: Watcher, peers: dict[str, str], examples: tuple[str, ...] = ()) -> Row:
    """`peers` are Valgrind's tools, each with its options."""

    def trial(bench: Bench, lines: int) -> Trial:
        commands = workloads(bench, lines)
        others = {peer: under(["valgrind", "-q", *options.split()], commands) for peer, options in peers.items()}
        # These programs leave memory unfreed, which `check` reports with status 1.
        statuses = (0, 1) if name == "check" else (0,)
        return Trial(under(ours(bench), commands, statuses), {**others, NATIVE: under([], commands)}, same_output=True)

    return Row(name, "lines", 2, usual, [*PACKAGES, *(["valgrind"] if peers else [])], trial, examples)


@cache
def rewritten(bench: Bench, program: object) -> Path:
    new = bench.scratch / Path(str(program)).name
    bench.run(bench.probity, "rewrite", program, "-o", new)
    return new


def run_rewritten(bench: Bench, lines: int) -> Trial:
    commands = workloads(bench, lines)
    ours = Job([[rewritten(bench, program), *arguments] for program, *arguments in commands])
    return Trial(ours, {NATIVE: Job(commands)}, same_output=True)


def shake(bench: Bench, lines: int) -> Trial:
    commands = workloads(bench, lines)
    return Trial(under([bench.probity, "shake", "--tries", 6, "--"], commands), {NATIVE: Job(commands)})


def show_trace(bench: Bench, instructions: int) -> Trial:
    file = bench.scratch / f"trace-{instructions}"
    command = workloads(bench, 2000)[-1]
    bench.run(bench.probity, "trace", "-o", file, "--last", instructions, "--", *command)
    ours = Job([[bench.probity, "trace", "--show", file]], work=lines_of)
    return Trial(ours, {yardstick("objdump -d"): Job([["objdump", "-d", "/usr/bin/zstd"]], work=lines_of)})


def lines_of(output: Path) -> int:
    return output.read_bytes().count(b"\n")


# No tool that is built on Valgrind can be faster than this one, which does nothing.
NULGRIND = {"Nulgrind": "--tool=none"}

ROWS = [
    row("cov-probe", 10_000, probity("cov", "--mode", "probe"), NULGRIND),
    row("cov-jit", 10_000, probity("cov", "--mode", "jit"), NULGRIND),
    row("cov-interp", 500, probity("cov", "--mode", "interp"), {}),
    Row("rewrite-run", "lines", 2, 10_000, PACKAGES, run_rewritten),
    row("check", 4000, probity("check"), {"Memcheck": "--undef-value-errors=no --leak-check=full"}),
    row("profile", 4000, probity("profile"), {"Cachegrind, counting": "--tool=cachegrind --cache-sim=no"}),
    row("profile-calls", 4000, probity("profile", "--callgrind", "calls"), {"Callgrind": "--tool=callgrind"}),
    row("cache", 4000, probity("cache"), {"Cachegrind": "--tool=cachegrind --cache-sim=yes"}),
    row("trace", 10, probity("trace", "-o", "trace"), {"Lackey": "--tool=lackey --trace-mem=yes --log-file=trace"}),
    row("trace-long", 1000, probity("trace", "-o", "trace"), {}),
    Row("trace-show", "instructions", 1000, 100_000, [*PACKAGES, "binutils"], show_trace),
    Row("shake", "lines", 2, 500, PACKAGES, shake),
    row("tool-calls", 4000, example("calls"), NULGRIND, ("calls",)),
    row("tool-divisors", 4000, example("divisors"), {}, ("divisors",)),
]
