#!/usr/bin/env python3
"""Measure `probity grammar` and `probity load` on the example grammars, with other programs as the judges.

Needs tshark, pngcheck, javac, nginx and wrk. nginx is started here, on 127.0.0.1 only. All times are CPU time.
"""

import argparse
import collections
import json
import re
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples/grammars"
PACKETS = 100_000
LOAD = ["--connections", "50"]
SECONDS = 5
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{
    log_format short '$status $http_x_request_id'; access_log access.log short buffer=1m;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; return 200 'ok'; }}
}}
"""


def timed(*command: object) -> tuple[str, float]:
    """A command's output, and its user plus system seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def packets(probity: Path, scratch: Path) -> None:
    generate = [probity, "grammar", "gen", EXAMPLES / "tcp.bnf"]
    _, seconds = timed(*generate, "-n", 20 * PACKETS, "--pcap", "/dev/null")
    timed(*generate, "-n", PACKETS, "--pcap", scratch / "tcp.pcap")
    right = (
        "ip.checksum.status == 1 && tcp.checksum.status == 1 && frame.len == ip.len + 14"
        " && ip.len == ip.hdr_len + tcp.hdr_len + tcp.len && !_ws.malformed"
    )
    checks = ["-oip.check_checksum:TRUE", "-otcp.check_checksum:TRUE"]
    found, _ = timed("tshark", "-nr", scratch / "tcp.pcap", *checks, "-Y", right, "-Tfields", "-eframe.number")
    print(f"packets: {20 * PACKETS / seconds:,.0f} a second; tshark finds {len(found.split()):,} of {PACKETS:,} right")


def images(probity: Path, scratch: Path) -> None:
    timed(probity, "grammar", "gen", EXAMPLES / "png.bnf", "-n", 1000, "-o", scratch / "png")
    verdicts, _ = timed("pngcheck", *(scratch / "png").iterdir())
    print(f"images: pngcheck passes {verdicts.count('OK: ')} of 1000")


def classes(probity: Path, scratch: Path) -> None:
    timed(probity, "grammar", "gen", EXAMPLES / "java.bnf", "-n", 500, "-o", scratch / "java")
    sources = [file.rename(file.with_suffix(".java")) for file in list((scratch / "java").iterdir())]
    timed("javac", "-proc:none", "-XDshould-stop.ifNoError=PARSE", "-XDshould-stop.ifError=PARSE", *sources)
    print(f"classes: javac parses all {len(sources)}")


def against_nginx(scratch: Path, client: Callable[[str], Sequence[object]]) -> tuple[str, float, list[list[str]]]:
    """Time the command that `client` gives for an address. Also returns the rows of the server's log."""
    home = Path(tempfile.mkdtemp(dir=scratch))
    with socket.socket() as reserved:
        # Bound but not listening, which keeps the port for nginx and lets nginx have it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        (home / "nginx.conf").write_text(NGINX.format(port=port))
        with subprocess.Popen(["nginx", "-p", home, "-c", "nginx.conf", "-e", "error.log"]) as server:
            try:
                while not (home / "nginx.pid").exists():
                    if server.poll() is not None:
                        raise SystemExit((home / "error.log").read_text())
                    time.sleep(0.05)
                output, seconds = timed(*client(f"127.0.0.1:{port}"))
            finally:
                server.terminate()
    return output, seconds, [line.split() for line in (home / "access.log").read_text().splitlines()]


def load(probity: Path, scratch: Path) -> None:
    for _ in range(3):
        output, seconds, _ = against_nginx(scratch, lambda to: ["wrk", "-t1", *LOAD, f"-d{SECONDS}", f"http://{to}/"])
        theirs = int(re.findall(r"(\d+) requests in", output)[0]) / seconds
        options = [*LOAD, "--time", SECONDS, "--json", scratch / "load.json", "-o", scratch / "failed"]
        _, seconds, log = against_nginx(scratch, lambda to: [probity, "load", EXAMPLES / "http.bnf", "--to", to, *options])
        report = json.loads((scratch / "load.json").read_text())
        matches = report["statuses"] == collections.Counter(row[0] for row in log) and report["requests"] == len(log)
        print(
            f"load: {report['requests'] / seconds:,.0f} requests a second, wrk {theirs:,.0f};"
            f" {len({row[1] for row in log}):,} of {report['requests']:,} distinct; counts match the log: {matches}"
        )


def main() -> None:
    parts = {part.__name__: part for part in (packets, images, classes, load)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probity", type=Path, required=True)
    parser.add_argument("--only", choices=parts, action="append")
    args = parser.parse_args()
    for name in args.only or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](args.probity.resolve(), Path(scratch))


if __name__ == "__main__":
    main()
