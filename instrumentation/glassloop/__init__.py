"""See what an LLM agent saw, did and cost.

pytest warns of a plugin's package that was imported before it, unless the package says PYTEST_DONT_REWRITE.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glassloop._runtime.startup import flush, instrument
from glassloop._util.version import VERSION as __version__

if TYPE_CHECKING:
    from glassloop.api import (
        Finding,
        Run,
        Snapshot,
        ToolRejected,
        ToolTimeout,
        current_run,
        detector,
        feedback,
        run,
        score,
        step,
        tool,
    )
    from glassloop.client import ClientError
    from glassloop.evaluation import evaluate
    from glassloop.python_client import Client

__all__ = [
    "Client",
    "ClientError",
    "Finding",
    "Run",
    "Snapshot",
    "ToolRejected",
    "ToolTimeout",
    "__version__",
    "current_run",
    "detector",
    "evaluate",
    "feedback",
    "flush",
    "instrument",
    "run",
    "score",
    "step",
    "tool",
]
# The other names are in `api`.
_MODULES = {"Client": "python_client", "ClientError": "client", "evaluate": "evaluation"}


def __getattr__(name: str) -> Any:
    """The explicit API is loaded on first use: this package is imported at the start of every watched process."""
    if name not in __all__:
        raise AttributeError(f"module 'glassloop' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"glassloop.{_MODULES.get(name, 'api')}"), name)
    return value
