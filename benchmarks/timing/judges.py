"""Has other programs judge what the example grammars and `load` produce: speed is worth nothing if that is wrong."""

import collections
import json
from collections.abc import Callable
from dataclasses import dataclass

from . import loading, nginx
from .bench import EXAMPLE_GRAMMARS, Bench, Failure

PACKETS = 20_000
IMAGES = 1000
CLASSES = 200
REQUESTS = 20_000


@dataclass(frozen=True)
class Judge:
    """A row whose result is a sentence."""

    name: str
    packages: list[str]
    verdict: Callable[[Bench], str]


def holds(is_right: bool, sentence: str) -> str:
    if not is_right:
        raise Failure(sentence)
    return sentence


def generate(bench: Bench, grammar: str, count: int, *destination: str) -> None:
    bench.run(bench.probity, "grammar", "gen", EXAMPLE_GRAMMARS / grammar, "-n", count, *destination)


def packets(bench: Bench) -> str:
    generate(bench, "tcp.bnf", PACKETS, "--pcap", "tcp.pcap")
    right = (
        "ip.checksum.status == 1 && tcp.checksum.status == 1 && frame.len == ip.len + 14"
        " && ip.len == ip.hdr_len + tcp.hdr_len + tcp.len && !_ws.malformed"
    )
    checks = ["-oip.check_checksum:TRUE", "-otcp.check_checksum:TRUE"]
    found = bench.run("tshark", "-nr", "tcp.pcap", *checks, "-Y", right, "-Tfields", "-eframe.number")
    good = len(found.split())
    return holds(good == PACKETS, f"tshark finds the lengths and checksums right in {good:,} of {PACKETS:,} packets")


def images(bench: Bench) -> str:
    generate(bench, "png.bnf", IMAGES, "-o", "png")
    verdicts = bench.run("pngcheck", *(bench.scratch / "png").iterdir())
    good = verdicts.count("OK: ")
    return holds(good == IMAGES, f"pngcheck passes {good:,} of {IMAGES:,} images")


def classes(bench: Bench) -> str:
    generate(bench, "java.bnf", CLASSES, "-o", "java")
    sources = [file.rename(file.with_suffix(".java")) for file in list((bench.scratch / "java").iterdir())]
    bench.run("javac", "-proc:none", "-XDshould-stop.ifNoError=PARSE", "-XDshould-stop.ifError=PARSE", *sources)
    return holds(len(sources) == CLASSES, f"javac parses {len(sources)} of {CLASSES} classes")


def requests(bench: Bench) -> str:
    with nginx.serving(bench) as (address, log):
        bench.run(*loading.command(bench, address, REQUESTS), "--json", "load.json")
    logged = [line.split() for line in log.read_text().splitlines()]
    report = json.loads((bench.scratch / "load.json").read_text())
    agrees = report["statuses"] == collections.Counter(status for status, _ in logged)
    return holds(
        agrees and len(logged) == REQUESTS,
        f"nginx logs {len(logged):,} of {report['requests']:,} requests, {len({name for _, name in logged}):,}"
        f" distinct, with {'the statuses' if agrees else 'OTHER statuses than those'} that `load` reports",
    )


JUDGES = [
    Judge("judge-tcp", ["tshark"], packets),
    Judge("judge-png", ["pngcheck"], images),
    Judge("judge-java", ["default-jdk-headless"], classes),
    Judge("judge-http", [nginx.PACKAGE], requests),
]
