"""Python runs this at start-up when its directory is on PYTHONPATH.

That may be any interpreter, old or without glassloop, so it needs nothing but the standard library.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec


def _run_hidden_sitecustomize() -> None:
    """Ours takes the place of the one that Python would have run."""
    own_directory = os.path.dirname(__file__)
    others = [entry for entry in sys.path if os.path.abspath(entry) != own_directory]
    sys.path[:] = others
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    spec = find_spec("glassloop")
    if spec and spec.origin:
        import glassloop

        glassloop.instrument(subprocesses=False)
    elif os.path.isdir(os.environ.get("GLASSLOOP_TALLY_DIRECTORY", "")):
        # `glassloop run` reports this. Printing here would end up in the output of the agent's tools.
        path = os.path.join(os.environ["GLASSLOOP_TALLY_DIRECTORY"], "unwatched")
        with open(path, "ab") as file:
            file.write(os.fsencode(sys.executable) + b"\n")


try:
    _run_hidden_sitecustomize()
finally:
    _start()
