"""The `grammar` commands and the grammar API."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from . import notations
from .bench import EXAMPLE_GRAMMARS, Bench
from .rows import Job, Row, Trial, Words, job, yardstick

RULES = 100
"""The grammar's size where something else grows."""
MOST_FOR_POLYGEN = 5000
"""Its time is scaled to probity's bytes, and more sentences would only make the benchmark slow."""
LARK = (
    "import sys, lark; grammar, text = (open(path).read() for path in sys.argv[1:]);"
    " lark.Lark(grammar, parser='lalr').parse(text)"
)
CRITERIA = ["terminal", "production", "derivation", "k-path", "pairwise"]


@cache
def file(bench: Bench, notation: Callable[[notations.Grammar], str], rules: int = RULES) -> Path:
    extension = notation.__name__.split("_")[0]
    return bench.write(f"{notation.__name__}-{rules}.{extension}", notation(notations.terms(rules)))


def size_of(output: Path) -> int:
    return output.stat().st_size


def polygen(bench: Bench, sentences: int) -> Words:
    return ["polygen", "-seed", 1, "-X", min(sentences, MOST_FOR_POLYGEN), file(bench, notations.polygen)]


def analysis(command: str) -> Row:
    """Bison also reads the grammar and finds its useless rules, but goes on to look for conflicts."""

    def trial(bench: Bench, rules: int) -> Trial:
        ours = job(bench.probity, "grammar", command, file(bench, notations.bnf, rules))
        return Trial(ours, {"Bison": job("bison", "-fsyntax-only", file(bench, notations.bison_lines, rules))})

    return Row(f"grammar-{command}", "rules", 5, 100, ["bison"], trial)


def writing(name: str, usual: int, command: str, *options: str) -> Row:
    """Nothing in Debian does these jobs, so the yardstick is copying their result."""

    def trial(bench: Bench, rules: int) -> Trial:
        words = [bench.probity, "grammar", command, file(bench, notations.bnf, rules), *options, "-o"]
        result = bench.scratch / f"{name}-{rules}"
        bench.run(*words, result)
        return Trial(job(*words, "result"), {yardstick("cp -r"): job("cp", "-r", result, "result")})

    return Row(f"grammar-{name}", "rules", 5, usual, [], trial)


def parse(bench: Bench, kilobytes: int) -> Trial:
    text = bench.write(f"terms-{kilobytes}", notations.text(notations.terms(RULES), 1000 * kilobytes))
    run = ["dash", "-c", '"$0" <"$1"']
    return Trial(
        job(bench.probity, "grammar", "parse", file(bench, notations.bnf_lines), text),
        {
            "Bison, gcc, the parser": Job([*build_with_bison(bench), [*run, "./parser", text]]),
            "Lark": job("python3", "-c", LARK, file(bench, notations.lark_lines), text),
            yardstick("the built parser"): job(*run, bison_parser(bench), text),
        },
    )


def build_with_bison(bench: Bench) -> list[Words]:
    return [["bison", "-o", "parser.c", file(bench, notations.bison_lines)], ["gcc", "-O2", "-o", "parser", "parser.c"]]


def generate(bench: Bench, sentences: int) -> Trial:
    ours = Job([[bench.probity, "grammar", "gen", file(bench, notations.bnf), "-n", sentences]], work=size_of)
    return Trial(ours, {"Polygen": Job([polygen(bench, sentences)], work=size_of)})


def packets(bench: Bench, count: int) -> Trial:
    ours = job(bench.probity, "grammar", "gen", EXAMPLE_GRAMMARS / "tcp.bnf", "-n", count, "--pcap", "tcp.pcap")
    return Trial(ours, {"randpkt": job("randpkt", "-t", "tcp", "-b", 200, "-c", count, "tcp.pcap")})


@cache
def bison_parser(bench: Bench) -> Path:
    for words in build_with_bison(bench):
        bench.run(*words)
    return bench.scratch / "parser"


def round_trip(bench: Bench, sentences: int) -> Trial:
    ours = [bench.examples / "round_trip", file(bench, notations.bnf), sentences]
    script = '"$@" >text && "$0" <text && wc -c <text'
    pipeline = ["dash", "-c", script, bison_parser(bench), *polygen(bench, sentences)]

    def printed(output: Path) -> int:
        return int(output.read_text())

    return Trial(Job([ours], work=printed), {"Polygen, Bison's parser": Job([pipeline], work=printed)})


ROWS = [
    analysis("lint"),
    analysis("count"),
    Row("grammar-parse", "kB", 1, 100, ["bison", "python3-lark"], parse),
    Row("grammar-gen", "sentences", 10, 10_000, ["polygen"], generate),
    Row("grammar-pcap", "packets", 10, 20_000, ["wireshark-common"], packets),
    *(writing(f"cover-{name}", 50, "cover", "--criterion", name) for name in CRITERIA),
    writing("mutate", 20, "mutate"),
    Row("grammar-api", "sentences", 10, 10_000, ["bison", "polygen"], round_trip, ["round_trip"]),
]
