"""Times every probity command beside the best peer that Debian has, and writes the tables of docs/benchmarks.md."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

from . import building, grammars, loading, measure, page, reporting, suites, watching
from .bench import PROJECT, Bench, Failure
from .judges import JUDGES, Judge
from .rows import Row

ROWS = [*suites.ROWS, *watching.ROWS, *building.ROWS, *reporting.ROWS, *grammars.ROWS, *loading.ROWS]
EVERYTHING: list[Row | Judge] = [*ROWS, *JUDGES]
RELEASE = PROJECT / "target/release"


def arguments() -> argparse.Namespace:
    names = ", ".join(row.name for row in EVERYTHING)
    parser = argparse.ArgumentParser("python3 -m benchmarks.timing", description=__doc__, epilog=f"Rows: {names}")
    parser.add_argument("rows", nargs="*", default=["*"], metavar="ROW", help="a name or a pattern (default: all)")
    parser.add_argument("--pairs", type=int, default=3, help="turns that each job takes (default: 3)")
    parser.add_argument("--probity", type=Path, default=RELEASE / "probity", help="default: the release build")
    parser.add_argument("--examples", type=Path, default=RELEASE / "examples", help="where cargo put the examples")
    parser.add_argument("--page", type=Path, default=PROJECT / "docs/benchmarks.md", help="the file to write to")
    parser.add_argument("--keep", action="store_true", help="keep the inputs and print the commands, to profile them")
    args = parser.parse_args()
    if args.pairs < 1:
        parser.error("--pairs must be at least 1")
    for pattern in args.rows:
        if not any(fnmatch(row.name, pattern) for row in EVERYTHING):
            parser.error(f"no row is called {pattern}; there are {names}")
    return args


def missing_packages(packages: Iterable[str]) -> list[str]:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n"]
    known = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    return sorted({package for package in packages if f"installed {package}" not in known})


def check_needs(chosen: Sequence[Row | Judge], probity: Path, examples: Path) -> None:
    complaints = []
    if packages := missing_packages(["gcc", "libc6-dev", *(package for row in chosen for package in row.packages)]):
        complaints.append(f"Packages are missing: apt-get install {' '.join(packages)}")
    files = [probity, *(examples / name for row in chosen if isinstance(row, Row) for name in row.examples)]
    if absent := [str(file) for file in files if not file.exists()]:
        complaints.append(f"Not built: {', '.join(absent)}. Run cargo build --release --bins --examples")
    if complaints:
        sys.exit("\n".join(complaints))


def lines_of(bench: Bench, row: Row | Judge, pairs: int, show_commands: bool) -> list[str]:
    if isinstance(row, Judge):
        return [page.table_line(row.name, row.verdict(bench))]
    trials = [row.trial(bench, amount) for amount in row.amounts]
    if show_commands:
        measure.show_commands(trials[-1])
    return page.time_lines(row, [measure.compare(bench, trial, pairs) for trial in trials], pairs)


def main() -> int:
    args = arguments()
    chosen = [row for row in EVERYTHING if any(fnmatch(row.name, pattern) for pattern in args.rows)]
    check_needs(chosen, args.probity, args.examples)
    failed = False
    with ExitStack() as stack:
        scratch = tempfile.mkdtemp() if args.keep else stack.enter_context(tempfile.TemporaryDirectory())
        bench = Bench(args.probity.resolve(), args.examples.resolve(), Path(scratch), stack)
        print(*page.TIMES_HEAD, sep="\n")
        for row in chosen:
            try:
                lines = lines_of(bench, row, args.pairs, args.keep)
            except Failure as failure:
                print(f"{row.name}: {failure}", file=sys.stderr)
                failed = True
                continue
            print(*lines, sep="\n", flush=True)
            # After each row, so that an interrupted run loses nothing.
            old = args.page.read_text() if args.page.exists() else ""
            timed, judged = [row.name for row in ROWS], [judge.name for judge in JUDGES]
            args.page.write_text(page.rewritten(old, timed, judged, {row.name: lines}))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
