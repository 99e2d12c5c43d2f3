"""Start the proxy's engine process, and see it to its end."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import cast

from glassloop._protocol.proxy import CommandEnding
from glassloop._proxy.engine_client import EngineClient
from glassloop._proxy.messages import Losses
from glassloop._settings.loading import load_settings
from glassloop._util.faults import take_losses

_LOSS_SECONDS = 1.0
# What the engine may take at the end, besides its three waits for the network. A user's detector may never return.
_LAST_WORK_SECONDS = 30.0


@dataclass(eq=False, slots=True)
class EngineChild:
    client: EngineClient
    # What becomes of the open runs. By default their clients live on, and may take them to another proxy.
    ending: CommandEnding = field(default_factory=CommandEnding)


@asynccontextmanager
async def start_engine(service: str) -> AsyncIterator[EngineChild]:
    """Waits at the end until everything is exported. Raises OSError if the process has failed."""
    ending_seconds = _LAST_WORK_SECONDS + 3 * load_settings().export.exit_seconds
    command, pipe = (sys.executable, "-P", "-m", "glassloop._proxy.engine_process", service), asyncio.subprocess.PIPE
    # In a session of its own, Ctrl-C does not reach it. If we die, its stdin closes, and it exports what it has.
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
    client = EngineClient(cast("asyncio.StreamReader", process.stdout), cast("asyncio.StreamWriter", process.stdin))
    child = EngineChild(client)
    await client.start()
    reporting = asyncio.create_task(_keep_reporting_losses(client))
    try:
        yield child
    finally:
        reporting.cancel()
        _report_losses(client)
        client.tell(child.ending)
        await client.close()
        try:
            await asyncio.wait_for(process.wait(), ending_seconds)
        except TimeoutError:
            process.kill()
            await process.wait()
    if process.returncode:
        raise OSError(f"the proxy's engine process ended with {process.returncode}, so some calls may be unrecorded")


async def _keep_reporting_losses(client: EngineClient) -> None:
    while True:
        await asyncio.sleep(_LOSS_SECONDS)
        _report_losses(client)


def _report_losses(client: EngineClient) -> None:
    """Only the engine process has an exporter."""
    if losses := take_losses():
        client.tell(Losses(dict(losses)))
