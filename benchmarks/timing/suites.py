"""`gen`, and the commands that take its suite, on stb_c_lexer."""

import random
import shutil
from functools import cache
from pathlib import Path

from .bench import C_SOURCES, Bench
from .rows import NATIVE, Job, Row, Trial, Words, job

PACKAGES = ["libstb-dev"]
LIBFUZZER = [*PACKAGES, "clang", "libclang-rt-dev"]
AFL_ENV = {"AFL_ALLOW_TMP": "1"}
TOKENS = ["name", "x1", "12", "0x1F", "1.5e3", '"a\\n"', "'c'", "/* c */", "// c\n", "#if\n", *"+-*/%<>=!&|^;(){} "]
COMPILERS = {
    "plain": ["gcc", "-g"],
    "afl": ["afl-clang-fast"],
    "libfuzzer": ["clang", "-fsanitize=fuzzer", "-DHARNESS"],
}


@cache
def lexer(bench: Bench, build: str) -> Path:
    program = bench.scratch / f"lexer-{build}"
    bench.run(*COMPILERS[build], "-O2", "-o", program, C_SOURCES / "lexer.c")
    return program


def generate(bench: Bench, runs: int) -> Trial:
    libfuzzer = [lexer(bench, "libfuzzer"), "-seed=1", "-use_value_profile=1", f"-runs={runs}", "corpus"]
    return Trial(
        job(bench.probity, "gen", "--jobs", 1, "--max-runs", runs, "--", lexer(bench, "plain")),
        {"libFuzzer": Job([["mkdir", "corpus"], libfuzzer])},
    )


@cache
def suite(bench: Bench, tests: int, seed: int = 0) -> Path:
    """A suite of exactly so many tests, which `gen` would have minimised."""
    path = bench.scratch / f"suite-{tests}-{seed}"
    bench.run(bench.probity, "gen", "--max-runs", 1, "-o", path, "--", lexer(bench, "plain"))
    for part in ("inputs", "expected"):
        shutil.rmtree(path / part)
        (path / part).mkdir()
    dice = random.Random(seed)
    for number in range(tests):
        (path / f"inputs/t{seed}-{number}").write_text("".join(dice.choices(TOKENS, k=dice.randint(1, 30))))
        (path / f"expected/t{seed}-{number}").write_text("status 99\nstdout\nstderr\n")
    bench.run(bench.probity, "test", path, "--update")
    return path


def loop(bench: Bench, tests: int, body: str, *arguments: object) -> Words:
    """A shell loop over a suite's inputs, in which $2 is the program."""
    script = f'for input in "$1"/inputs/*; do {body}; done'
    return ["dash", "-ec", script, "sh", suite(bench, tests), lexer(bench, "plain"), *arguments]


def native(bench: Bench, tests: int) -> dict[str, Job]:
    return {NATIVE: Job([loop(bench, tests, '"$2" <"$input"')])}


@cache
def shell_tests(bench: Bench, tests: int) -> dict[str, Job]:
    """The least that gives a verdict on each test: it has no sandbox or limits, and checks standard output alone."""
    expected = bench.folder(f"expected-{tests}")
    bench.run(*loop(bench, tests, '"$2" <"$input" >"$3/${input##*/}"', expected))
    compare = loop(bench, tests, '"$2" <"$input" | cmp - "$3/${input##*/}"', expected)
    return {"dash, cmp": Job([compare]), **native(bench, tests)}


def test(bench: Bench, tests: int) -> Trial:
    return Trial(job(bench.probity, "test", "--jobs", 1, suite(bench, tests)), shell_tests(bench, tests))


def export(bench: Bench, tests: int) -> Trial:
    return Trial(job(bench.probity, "export", suite(bench, tests), "-o", "exported"), native(bench, tests))


def run_exported(bench: Bench, tests: int) -> Trial:
    folder = bench.scratch / f"exported-{tests}"
    bench.run(bench.probity, "export", suite(bench, tests), "-o", folder)
    return Trial(job(folder / "run.sh"), shell_tests(bench, tests))


def merge(bench: Bench, tests: int) -> Trial:
    halves = [suite(bench, tests // 2, seed) for seed in (1, 2)]
    inputs = bench.folder(f"joined-{tests}")
    for half in halves:
        shutil.copytree(half / "inputs", inputs, dirs_exist_ok=True)
    return Trial(
        job(bench.probity, "merge", "--jobs", 1, *halves, "-o", "merged"),
        {
            "libFuzzer": Job([["mkdir", "merged"], [lexer(bench, "libfuzzer"), "-merge=1", "merged", inputs]]),
            "afl-cmin": Job([["afl-cmin", "-i", inputs, "-o", "merged", "--", lexer(bench, "afl")]], env=AFL_ENV),
        },
    )


ROWS = [
    Row("gen", "runs", 100, 5000, LIBFUZZER, generate),
    Row("test", "tests", 2, 100, PACKAGES, test),
    Row("merge", "tests", 2, 100, [*LIBFUZZER, "afl++"], merge),
    Row("export", "tests", 2, 100, PACKAGES, export),
    Row("export-run", "tests", 2, 100, PACKAGES, run_exported),
]
