"""A prompt that holds a user's name makes a new version for each user, and metrics cannot have a series for each."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from glassloop.core.home import make_private_directory
from glassloop.core.settings import home

_MOST_VERSIONS = 20
_UNUSED_SECONDS = 7 * 86_400


def has_room_for(version: str) -> bool:
    """Counted in files, since each of many short processes would otherwise have a quota of its own."""
    directory = home() / "versions"
    with suppress(OSError):
        _drop_unused(directory, int(time.time() // 60))
        known = os.listdir(directory)  # noqa: PTH208 (a tenth of the time)
        if version not in known and len(known) >= _MOST_VERSIONS:
            return False
        (directory / version).touch()
    return True


@lru_cache(maxsize=1)
def _drop_unused(directory: Path, minute: int) -> None:
    """Once a minute."""
    make_private_directory(directory)
    for path in directory.iterdir():
        if time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
            path.unlink()
