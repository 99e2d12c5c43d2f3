"""A prompt that holds a user's name makes a new version for each user, and metrics cannot have a series for each."""

import time
from contextlib import suppress

from glassloop.core.home import make_private_directory
from glassloop.core.settings import home

_MOST_VERSIONS = 20
_UNUSED_SECONDS = 7 * 86_400


def has_room_for(version: str) -> bool:
    """Counted in files, since each of many short processes would otherwise have a quota of its own."""
    directory = home() / "versions"
    with suppress(OSError):
        make_private_directory(directory)
        for path in directory.iterdir():
            if time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
                path.unlink()
        if (directory / version).exists() or len(list(directory.iterdir())) < _MOST_VERSIONS:
            (directory / version).touch()
            return True
        return False
    return True
