"""A web server of the benchmark's own, on 127.0.0.1 only."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .bench import Bench, Failure

PACKAGE = "nginx"
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{
    log_format short '$status $http_x_request_id'; access_log access.log short buffer=1m;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; return 200 'ok'; }}
}}
"""


@contextmanager
def serving(bench: Bench) -> Iterator[tuple[str, Path]]:
    """Its address, and its log of statuses and request ids, which is whole once it has stopped."""
    home = Path(tempfile.mkdtemp(dir=bench.scratch))
    with socket.socket() as reserved:
        # Bound but not listening, which keeps the port for nginx and lets nginx have it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        (home / "nginx.conf").write_text(CONFIGURATION.format(port=port))
        command = ["nginx", "-p", str(home), "-c", "nginx.conf", "-e", "error.log"]
        with subprocess.Popen(command, env=bench.environment()) as server:
            try:
                while not (home / "nginx.pid").exists():
                    if server.poll() is not None:
                        raise Failure((home / "error.log").read_text())
                    time.sleep(0.05)
                yield f"127.0.0.1:{port}", home / "access.log"
            finally:
                server.terminate()
