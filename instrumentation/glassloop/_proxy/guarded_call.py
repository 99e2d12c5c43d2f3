"""A call that waits for the engine's verdict. It may outlive its client's connection, and go on with a resend."""

import asyncio
import time

from aiohttp import web

from glassloop._model.verdicts import LocalResponse, Wait
from glassloop._proxy.engine_client import EngineClient
from glassloop._proxy.messages import Action, Admit, Hold, Reconsider, Withdrawn


class GuardedCall:
    def __init__(self, engine: EngineClient, admit: Admit) -> None:
        self.id = admit.call_id
        # A reply that is held, as it came.
        self.held: web.StreamResponse | None = None
        self._engine = engine
        self._answer = engine.ask(admit)
        self._has_waited = False

    @property
    def is_worth_keeping(self) -> bool:
        """Whether a person has been asked, or a reply has been paid for."""
        return self._has_waited or self.held is not None

    async def must_wait(self) -> bool:
        """For a reply that has just been held, only the engine's answer tells."""
        return self._has_waited or isinstance(await asyncio.shield(self._answer), Wait)

    async def next_action(self) -> Action | None:
        """None if the engine process has ended. If this is cancelled, the next call of it gets the answer."""
        while isinstance(action := await asyncio.shield(self._answer), Wait):
            self._has_waited = True
            await asyncio.sleep(action.seconds)
            self._answer = self._engine.ask(Reconsider(self.id))
        return action

    def hold(self, as_it_came: web.StreamResponse, decompressed: LocalResponse) -> None:
        self.held = as_it_came
        self._answer = self._engine.ask(Hold(self.id, decompressed, time.time_ns()))

    def withdraw(self) -> None:
        self._engine.tell(Withdrawn(self.id))
