"""See what an LLM agent saw, did and cost."""

from glassloop.core.version import VERSION as __version__
from glassloop.startup import flush, instrument

__all__ = ["__version__", "flush", "instrument"]
