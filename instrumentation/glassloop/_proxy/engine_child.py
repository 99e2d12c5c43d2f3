"""Start the proxy's engine process, and see it to its end."""

import asyncio
import sys
from contextlib import suppress
from typing import Self, cast

from glassloop._protocol.proxy import CommandEnding
from glassloop._proxy.engine_client import EngineClient
from glassloop._proxy.messages import STUCK_SECONDS, Losses
from glassloop._settings.loading import load_settings
from glassloop._util.faults import take_losses


class EngineChild:
    """On leaving, it waits until everything is exported, and raises OSError if the process has failed."""

    def __init__(self, service: str) -> None:
        # What becomes of the open runs. By default their clients live on, and may take them to another proxy.
        self.ending = CommandEnding()
        self._service = service
        self._closing_seconds = load_settings().export.closing_seconds
        self._is_closing = self._is_stuck = False

    async def __aenter__(self) -> Self:
        command = sys.executable, "-P", "-m", "glassloop._proxy.engine_process", self._service
        # In a session of its own, Ctrl-C does not reach it. If we die, its stdin closes, and it exports what it has.
        self._process = process = await asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE, start_new_session=True
        )
        self.client = EngineClient(
            cast("asyncio.StreamReader", process.stdout), cast("asyncio.StreamWriter", process.stdin)
        )
        await self.client.start()
        self._supervising = asyncio.create_task(self._supervise())
        return self

    async def __aexit__(self, *error: object) -> None:
        has_ended_early, self._is_closing = self.client.ended.done(), True
        self._report_losses()
        await self.client.close(self.ending)
        code = await self._process.wait()
        self._supervising.cancel()
        if code or has_ended_early:
            what = "was stuck, and has been killed" if self._is_stuck else f"ended with {code}"
            raise OSError(f"the proxy's engine process {what}, so some calls may be unrecorded")

    async def _supervise(self) -> None:
        """Seconds are counted and not read from a clock, since this process may have been suspended."""
        silent = 0
        while silent < STUCK_SECONDS + (self._closing_seconds if self._is_closing else 0):
            read = self.client.messages_read
            await asyncio.sleep(1)
            self._report_losses()
            is_awaited = self._is_closing or self.client.holds_up_calls
            silent = silent + 1 if is_awaited and self.client.messages_read == read else 0
        self._is_stuck = True
        with suppress(ProcessLookupError):
            self._process.kill()

    def _report_losses(self) -> None:
        """Only the engine process has an exporter."""
        if losses := take_losses():
            self.client.tell(Losses(dict(losses)))
