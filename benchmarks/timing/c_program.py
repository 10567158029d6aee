"""Writes a C program of any size, so that a large one differs from a usual one in size alone."""

import random
from functools import cache
from pathlib import Path

from .bench import Bench

FUNCTIONS_A_FILE = 50


def function(number: int) -> str:
    """Twenty lines with a loop, a switch and compound conditions."""
    a, b, c, d = random.Random(number).sample(range(3, 200), 4)
    return f"""unsigned step{number}(unsigned x, unsigned *table) {{
    unsigned sum = {a};
    for (unsigned i = 0; i < (x & 7); i++) {{
        if (table[(x + i) % 64] > {b}u << 24 && (x & {c}) != 0)
            sum += table[i] ^ {d};
        else if (x % {a} == i || sum == {c})
            sum *= {b};
    }}
    switch (x % {d}) {{
    case 0:
        return sum + {c};
    case 1:
    case 2:
        table[x % 64] -= sum;
        break;
    default:
        sum = sum > {b} ? sum - x : sum + x * {c};
    }}
    return sum * 2654435761u + x;
}}
"""


def main(functions: int) -> str:
    """Calls each function as many times as its argument says."""
    declarations = "".join(f"unsigned step{number}(unsigned, unsigned *);\n" for number in range(functions))
    names = ", ".join(f"step{number}" for number in range(functions))
    return f"""#include <stdio.h>
#include <stdlib.h>
{declarations}
static unsigned (*const steps[])(unsigned, unsigned *) = {{{names}}};
int main(int argc, char **argv) {{
    unsigned table[64], x = 1;
    for (unsigned i = 0; i < 64; i++) table[i] = i * 2654435761u;
    for (int round = argc > 1 ? atoi(argv[1]) : 3; round > 0; round--)
        for (unsigned i = 0; i < {functions}; i++) x = steps[i](x >> 3 ^ x, table) + i;
    printf("%u\\n", x);
}}
"""


@cache
def one_file(bench: Bench, functions: int) -> Path:
    return bench.write(f"whole-{functions}.c", "".join(map(function, range(functions))) + main(functions))


@cache
def many_files(bench: Bench, functions: int) -> list[Path]:
    folder = bench.folder(f"sources-{functions}")
    (folder / "main.c").write_text(main(functions))
    for first in range(0, functions, FUNCTIONS_A_FILE):
        numbers = range(first, min(first + FUNCTIONS_A_FILE, functions))
        (folder / f"part{first}.c").write_text("".join(map(function, numbers)))
    return sorted(folder.iterdir())


@cache
def built(bench: Bench, functions: int, *flags: str) -> Path:
    """The program of many files, with debug information, in a folder of its own."""
    folder = bench.folder(f"built-{functions}{''.join(flags)}")
    bench.run("gcc", "-g", *flags, "-o", "program", *many_files(bench, functions), cwd=folder)
    return folder / "program"
