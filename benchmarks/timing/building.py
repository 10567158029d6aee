"""`cc` and `rewrite`, which make a program that measures itself."""

from functools import cache
from pathlib import Path

from . import c_program
from .bench import Bench
from .rows import NATIVE, Row, Trial, Words, job, yardstick

RUN_FUNCTIONS = 50


def compilers(bench: Bench) -> tuple[Words, Words, Words]:
    """probity's, the peer's and the plain one."""
    return [bench.probity, "cc", "gcc", "-O2"], ["gcc", "-O2", "--coverage"], ["gcc", "-O2"]


def compile_c(bench: Bench, functions: int) -> Trial:
    source = c_program.one_file(bench, functions)
    ours, gcov, plain = (job(*compiler, "-o", "program", source) for compiler in compilers(bench))
    return Trial(ours, {"gcc --coverage": gcov, NATIVE: plain})


@cache
def compiled(bench: Bench) -> list[Path]:
    programs = [bench.scratch / name for name in ("probed", "gcov", "plain")]
    for compiler, program in zip(compilers(bench), programs, strict=True):
        bench.run(*compiler, "-o", program, c_program.one_file(bench, RUN_FUNCTIONS))
    return programs


def run_compiled(bench: Bench, rounds: int) -> Trial:
    ours, gcov, plain = (job(program, rounds) for program in compiled(bench))
    return Trial(ours, {"gcc --coverage": gcov, NATIVE: plain}, same_output=True)


def rewrite(bench: Bench, functions: int) -> Trial:
    program = c_program.built(bench, functions)
    others = {yardstick("objdump -d"): job("objdump", "-d", program)}
    return Trial(job(bench.probity, "rewrite", program, "-o", "new"), others)


ROWS = [
    Row("cc", "functions", 1, 30, [], compile_c),
    Row("cc-run", "rounds", 1, 10_000, [], run_compiled),
    Row("rewrite", "functions", 2, 100, ["binutils"], rewrite),
]
