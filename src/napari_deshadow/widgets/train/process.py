"""Run ``deshadow`` in a child process that ends when this process does."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence

STOPPED_EXIT_CODE = 130


def format_command(arguments: Sequence[str]) -> str:
    """Return the ``deshadow`` command line, with `arguments` quoted for this system's shell."""
    words = ["deshadow", *arguments]
    if os.name == "nt":  # PowerShell expands nothing between single quotes
        return " ".join(
            x if shlex.quote(x) == x else "'" + x.replace("'", "''") + "'" for x in words
        )
    return shlex.join(words)


class ChildProcess(subprocess.Popen[bytes]):
    def __init__(self, arguments: Sequence[str]) -> None:
        # A file, because an unread pipe fills up and blocks the child.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__(
            [sys.executable, "-P", "-m", "napari_deshadow", *arguments, "--stop-with-stdin"],
            stdin=subprocess.PIPE,
            stdout=self._log if "--dry-run" in arguments else subprocess.DEVNULL,
            stderr=self._log,
            env={**os.environ, "PYTHONIOENCODING": "utf-8"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    def request_stop(self) -> None:
        """Close the child's standard input, so that it saves a checkpoint and exits."""
        if self.stdin:
            self.stdin.close()

    def read_message(self) -> str:
        """Wait for the exit, and return the error message or else the last line of output."""
        self.wait()
        self.request_stop()
        with self._log:
            self._log.seek(0)
            text = self._log.read().decode("utf-8", "replace").strip()
        _, prefix, message = text.rpartition("deshadow: ")
        return message if prefix else text.rpartition("\n")[2]
