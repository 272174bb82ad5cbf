"""Atomic file writes: the destination is either complete or unchanged."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_deshadow.core.errors import OutputExists

PARTIAL_FILE_PATTERN = ".deshadow-*.partial"
"""Matches the temporary files of a killed process."""


@contextmanager
def write_atomically(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and move it onto `path` if the block succeeds.

    Without `overwrite`, a file that is at `path` by then stays, and `OutputExists` is raised.
    """
    temporary = path.with_name(PARTIAL_FILE_PATTERN.replace("*", uuid.uuid4().hex))
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        try:
            (_replace_file if overwrite else _create_file)(temporary, path)
        except FileExistsError:
            raise OutputExists(f"{path} exists.") from None
    finally:
        temporary.unlink(missing_ok=True)


def _replace_file(temporary: Path, path: Path) -> None:
    for delay_seconds in (0.1, 0.4, 1.5):  # Windows refuses while anything has the old file open
        with suppress(PermissionError):
            temporary.replace(path)
            return
        time.sleep(delay_seconds)
    temporary.replace(path)


def _create_file(temporary: Path, path: Path) -> None:
    """Create `path` exclusively, so that only one of several concurrent processes succeeds."""
    try:
        os.link(temporary, path)
    except OSError:  # `path` exists, or the file system has no hard links
        path.touch(exist_ok=False)
        try:
            _replace_file(temporary, path)
        except OSError:
            path.unlink()
            raise
