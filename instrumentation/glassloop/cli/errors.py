"""What a command tells the user on stderr."""

import sys
from io import StringIO

from glassloop._util.display import printable


class CommandError(Exception):
    """Shown as one line, with no traceback."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def say(text: str) -> None:
    try:
        print(f"glassloop: {printable(text)}", file=sys.stderr, flush=True)
    except OSError:
        # Python would try the line again at exit, and replace the exit code with 120.
        sys.stderr = StringIO()
