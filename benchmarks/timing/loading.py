"""`load`, against the benchmark's own nginx."""

import re
from functools import cache
from pathlib import Path

from . import nginx
from .bench import EXAMPLE_GRAMMARS, Bench
from .rows import Job, Row, Trial, Words

CONNECTIONS = ["--connections", "50"]


@cache
def address(bench: Bench) -> str:
    return bench.servers.enter_context(nginx.serving(bench))[0]


def command(bench: Bench, to: str, requests: int) -> Words:
    return [bench.probity, "load", EXAMPLE_GRAMMARS / "http.bnf", "--to", to, *CONNECTIONS, "-n", requests]


def sent_by_wrk(output: Path) -> int:
    return int(re.findall(r"(\d+) requests in", output.read_text())[0])


def load(bench: Bench, requests: int) -> Trial:
    to = address(bench)
    # wrk takes a time and no count.
    wrk = Job([["wrk", "-t1", *CONNECTIONS, "-d1", f"http://{to}/"]], work=sent_by_wrk)
    return Trial(Job([command(bench, to, requests)], work=lambda _: requests), {"wrk": wrk})


ROWS = [Row("load", "requests", 2000, 10_000, [nginx.PACKAGE, "wrk"], load)]
