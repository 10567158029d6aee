"""Writes the results, and their method, into the marked section of docs/benchmarks.md."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from .measure import Comparison
from .rows import Row

BEGIN = "<!-- Written by `python3 -m benchmarks.timing`, down to the next mark. -->"
END = "<!-- End of what `python3 -m benchmarks.timing` writes. -->"
METHOD = Path(__file__).with_name("method.md")
TIMES_HEAD = [
    "| Row | Amounts | Beside | Small | Usual | Large | Growth | Peak MB | Pairs |",
    "|---|---|---|---|---|---|---|---|---|",
]
VERDICTS_HEAD = ["| Row | Verdict |", "|---|---|"]

Lines = Mapping[str, Sequence[str]]
"""The lines of a table, by the name of their row."""


def figure(value: float) -> str:
    """Two significant digits, or a whole number."""
    return f"{value:,.{max(0, 1 - math.floor(math.log10(value)))}f}"


def table_line(name: str, *cells: str) -> str:
    return f"| `{name}` | {' | '.join(cells)} |"


def time_lines(row: Row, sizes: Sequence[Mapping[str, Comparison]], pairs: int) -> list[str]:
    """One line for each job that stands beside probity's."""
    lines: list[str] = []
    for other in sizes[0]:
        _, usual, large = results = [size[other] for size in sizes]
        amounts = f"{' / '.join(f'{amount:,}' for amount in row.amounts)} {row.unit}"
        times = (
            f"{figure(1000 * result.ours_seconds)} / {figure(1000 * result.other_seconds)} = **{figure(result.ratio)}**"
            for result in results
        )
        growth = figure(large.ours_seconds / usual.ours_seconds)
        memory = f"{large.ours_megabytes:.0f} / {large.other_megabytes:.0f}"
        lines.append(table_line(row.name, "" if lines else amounts, other, *times, growth, memory, str(pairs)))
    return lines


def machine() -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{os.cpu_count()} cores ({processor}) with Debian {Path('/etc/debian_version').read_text().strip()}"


def rewritten(page: str, timed: Sequence[str], judged: Sequence[str], fresh: Lines) -> str:
    """The page with a new section. `timed` and `judged` name all rows, and those not in `fresh` keep their lines."""
    before, marked, rest = page.partition(BEGIN)
    section, _, after = rest.partition(END)
    if not marked:
        before, after = page + "\n", "\n"

    def table(head: list[str], names: Sequence[str]) -> str:
        lines = list(head)
        for name in names:
            lines += fresh.get(name) or [line for line in section.splitlines() if line.startswith(f"| `{name}` |")]
        return "\n".join(lines)

    tables = {"times": table(TIMES_HEAD, timed), "verdicts": table(VERDICTS_HEAD, judged)}
    return f"{before}{BEGIN}\n\n{METHOD.read_text().format(machine=machine(), **tables)}\n{END}{after}"
