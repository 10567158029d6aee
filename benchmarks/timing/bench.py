"""The place of work: probity's files, a scratch folder, and the untimed commands that prepare inputs."""

import shlex
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
C_SOURCES = Path(__file__).resolve().parent / "c"
EXAMPLE_GRAMMARS = PROJECT / "examples/grammars"


class Failure(Exception):
    """A command did not do its job, so its time would mean nothing."""

    @classmethod
    def of(cls, words: Sequence[object], status: int, errors: bytes) -> "Failure":
        tail = errors[-2000:].decode(errors="replace")
        return cls(f"{shlex.join(map(str, words))[:500]} ended with status {status}:\n{tail}")


@dataclass(frozen=True)
class Bench:
    """Hashable, so that `functools.cache` makes each input once."""

    probity: Path
    examples: Path
    scratch: Path
    servers: ExitStack
    """Stops what was started, when the benchmark ends."""

    def folder(self, name: str) -> Path:
        """A new folder."""
        path = self.scratch / name
        path.mkdir()
        return path

    def write(self, name: str, text: str) -> Path:
        """A new file."""
        path = self.scratch / name
        path.write_text(text)
        return path

    def environment(self) -> dict[str, str]:
        """The same for every command, so that the user's settings change no figure."""
        return {"PATH": "/usr/bin:/usr/sbin:/usr/games", "LC_ALL": "C", "HOME": str(self.scratch)}

    def run(self, *words: object, cwd: Path | None = None) -> str:
        """The output of a command that must succeed."""
        done = subprocess.run(
            [str(word) for word in words],
            cwd=cwd or self.scratch,
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode != 0:
            raise Failure.of(words, done.returncode, done.stdout + done.stderr)
        return done.stdout.decode(errors="replace")
