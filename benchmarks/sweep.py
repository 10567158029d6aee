#!/usr/bin/env python3
"""Run `gen`, `test`, `cov` and `check` on over a hundred of Debian's programs, and say what went wrong.

Start it as root. Each command then runs as `nobody`, without a network, and with scratch folders in place of all
those that anyone may write to. Results stay in the output folder, so a run of a few programs with the same
build updates the totals.

    apt-get install $(benchmarks/sweep.py --packages)
    benchmarks/sweep.py [NAME...]
"""

import argparse
import collections
import filecmp
import json
import re
import resource
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sweep_programs import PROGRAMS, SAMPLES, VARYING, Program

TARGET = Path(__file__).resolve().parent.parent / "target"
NOBODY = 65534
REPLAYS = 3
PATIENCE_SECONDS = 120
WRITABLE = ["dev/shm", "var/tmp", "tmp"]
# The shell stays as process 1, since signals treat that process specially.
CONFINE = f"""
for folder in {" ".join(WRITABLE)}; do mount --bind "$0/$folder" "/$folder" || exit 125; done
cd /tmp/work && setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --no-new-privs "$@"
exit $?
"""
NAMESPACES = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "HOME": "/tmp/home", "LC_ALL": "C", "TZ": "UTC"}
PROBITY = "/tmp/probity"


@dataclass
class Result:
    """What became of one program."""

    tests: int = 0
    inexact_tests: int = 0
    """Those that leave something unchecked. If the program does not vary, the engine ran it wrongly."""
    passes: int = 0
    runs: int = 0
    defects: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """What probity did wrong."""
    cpu_seconds: dict[str, float] = field(default_factory=dict)


class Trial:
    """One program's scratch folder, and the commands that run in it."""

    def __init__(self, program: Program, root: Path, probity: Path) -> None:
        self.program, self.root, self.result = program, root, Result()
        self.work = root / "tmp/work"
        shutil.rmtree(root, ignore_errors=True)
        for folder in [*WRITABLE, "tmp/work", "tmp/home"]:
            (root / folder).mkdir(parents=True)
            shutil.chown(root / folder, NOBODY, NOBODY)
        (root / "tmp/probity").hardlink_to(probity)

    def files(self) -> set[Path]:
        return {path for folder in WRITABLE for path in (self.root / folder).rglob("*")}

    def run(self, step: str, *command: str, stdin: Path = Path("/dev/null")) -> tuple[int | None, bytes]:
        """The exit status, or `None` after a hang, and standard output. Both streams are also kept as files."""
        out, err = self.root / f"{step}.out", self.root / f"{step}.err"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with stdin.open("rb") as source, out.open("wb") as stdout, err.open("wb") as stderr:
            try:
                status = subprocess.call(
                    [*NAMESPACES, "sh", "-c", CONFINE, self.root, *command],
                    stdin=source, stdout=stdout, stderr=stderr, env=ENVIRONMENT, timeout=PATIENCE_SECONDS,
                )  # fmt: skip
            except subprocess.TimeoutExpired:
                status = None
                self.result.faults.append(f"{step} hung")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.result.cpu_seconds[step] = round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 2)
        if re.search(rb"panicked at crates/", err.read_bytes()):
            self.result.faults.append(f"{step} panicked")
        return status, out.read_bytes()

    def last_error(self, step: str) -> str:
        return "".join((self.root / f"{step}.err").read_text(errors="replace").splitlines()[-1:])

    def generate_and_replay(self) -> None:
        result, before, suite = self.result, self.files(), self.work / "probity-suite"
        status, output = self.run("gen", PROBITY, "gen", "--time", "5", "--jobs", "1", "--", *self.program.command)
        result.notes = re.findall(r"note: +(.*)", output.decode(errors="replace"))
        if status in (0, 1):
            summary = json.loads((suite / "summary.json").read_text())
            result.tests, result.runs = summary["tests"], summary["runs"]
            result.inexact_tests = len(summary["partly_checked"])
            result.defects += [f"gen: {defect['kind']}" for defect in summary["defects"]]
            result.faults += [] if result.tests else ["no test was written"]
        elif status == 2:
            result.faults.append(f"gen refused it: {self.last_error('gen')}")
        else:
            result.faults.append(f"gen ended with {status}")
        if result.tests:
            result.passes = sum(self.run(f"test{n}", PROBITY, "test", "--jobs", "1")[0] == 0 for n in range(REPLAYS))
            if result.passes < REPLAYS:
                result.faults.append("the suite fails")
        strays = [path for path in self.files() - before if not path.is_relative_to(suite)]
        result.faults += [f"left /{path.relative_to(self.root)}" for path in sorted(strays)]

    def watch(self) -> None:
        """Run `cov` and `check`, with a native run as the judge of what the program should do under them."""
        found = [path.read_bytes() for path in sorted(self.work.glob("probity-suite/inputs/*"))]
        sample = self.work / "input"
        sample.write_bytes(SAMPLES.get(self.program.sample) or max(found, key=len, default=b""))
        command = ["input" if word == "@@" else word for word in self.program.command]
        status, output = self.run("native", *command, stdin=sample)
        for tool, options in [("cov", []), ("check", ["--json", "check.json"])]:
            seen_status, seen_output = self.run(tool, PROBITY, tool, *options, "--", *command, stdin=sample)
            report = self.work / f"{tool}.json"
            verdict = json.loads(report.read_text()) if report.exists() else {"defects": [], "complete": True}
            defects = verdict["defects"]
            self.result.defects += [f"{tool}: {defect['kind']}" for defect in defects]
            # A program with an allocator of its own has no heap that `check` can see.
            is_unchecked = (status, seen_status, verdict["complete"]) == (0, 125, False)
            if seen_status != (1 if defects and status == 0 else status) and not is_unchecked:
                self.result.faults.append(f"{tool} ended with {seen_status}, not {status}: {self.last_error(tool)}")
            elif seen_output != output and self.program.name not in VARYING:
                self.result.faults.append(f"{tool} changed the output")


def describe(name: str, result: Result) -> str:
    verdict = "FAULT" if result.faults else "ok"
    inexact = [f"{result.inexact_tests} inexact"] if result.inexact_tests else []
    defects = [f"{kind} x{count}" for kind, count in collections.Counter(result.defects).items()]
    head = f"{name:12} {verdict:8} {result.tests:4} tests {result.runs:7} runs {sum(result.cpu_seconds.values()):5.1f} s"
    return "\n    ".join([f"{head}  {', '.join(inexact + defects)}".rstrip(), *result.faults, *result.notes])


def print_totals(out: Path) -> bool:
    """Sum up every result in `out`, and say whether all are free of faults."""
    stored = [(program, out / program.name / "result.json") for program in PROGRAMS]
    results = [(program, Result(**json.loads(path.read_text()))) for program, path in stored if path.exists()]
    for language in dict.fromkeys(program.language for program, _ in results):
        passes = [result.passes == REPLAYS for program, result in results if program.language == language]
        print(f"{language}: {sum(passes)} of {len(passes)} suites pass {REPLAYS} times running")
    print("No passing suite:", *[program.name for program, result in results if result.passes < REPLAYS])
    print("With something unchecked:", *[program.name for program, result in results if result.inexact_tests])
    print("Faults:", *[program.name for program, result in results if result.faults])
    notes = "\n".join(note for _, result in results for note in result.notes)
    calls = re.findall(r"(.*) is not modelled", notes)
    instructions = [name for names in re.findall(r"these instructions: (.*)", notes) for name in names.split(", ")]
    for title, names in [("Calls", calls), ("Instructions", instructions)]:
        counts = [f"{name} {count}" for name, count in collections.Counter(names).most_common()]
        print(f"{title} not modelled, and in how many programs:", ", ".join(counts) or "none")
    return not any(result.faults for _, result in results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the programs to run (default: all)")
    parser.add_argument("--probity", type=Path, default=TARGET / "release/probity")
    parser.add_argument("--out", type=Path, default=TARGET / "sweep", help="where scratch folders and results go")
    parser.add_argument("--packages", action="store_true", help="only print the Debian packages that are needed")
    parser.add_argument("--totals", action="store_true", help="only sum up the stored results")
    options = parser.parse_args()
    by_name = {program.name: program for program in PROGRAMS}
    if unknown := set(options.names) - set(by_name):
        parser.error(f"not in the table: {', '.join(sorted(unknown))}")
    if options.packages:
        print(*sorted({program.package for program in PROGRAMS}))
        return 0
    out = options.out.resolve()
    if not options.totals:
        out.mkdir(parents=True, exist_ok=True)
        if (out / "probity").exists() and not filecmp.cmp(options.probity, out / "probity", shallow=False):
            for stale in out.glob("*/result.json"):
                stale.unlink()
        (out / "probity").unlink(missing_ok=True)
        shutil.copy(options.probity, out / "probity")
        for name in options.names or by_name:
            trial = Trial(by_name[name], out / name, out / "probity")
            trial.generate_and_replay()
            trial.watch()
            (trial.root / "result.json").write_text(json.dumps(asdict(trial.result)))
            print(describe(name, trial.result), flush=True)
    return 0 if print_totals(out) else 1


if __name__ == "__main__":
    sys.exit(main())
