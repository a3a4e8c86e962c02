"""Calling an engine: relayed where the client speaks its format, and translated by litellm otherwise."""

import asyncio
from importlib import import_module

from router.engines.attempt import Attempt, Reply
from router.engines.fitting import is_beyond_chat
from router.types import Offer, Request
lazy from router.engines.relay import Relay  # commands that only decide never load aiohttp
lazy from router.engines.translation.translator import Translator

__all__ = ["Attempt", "Engines", "Reply"]


class Engines:
    """Make it inside a running event loop."""

    def __init__(self) -> None:
        self._relay = Relay()
        self._translator: Translator | None = None

    def relays(self, request: Request, offer: Offer) -> bool:
        engine = offer.engine
        if is_beyond_chat(request, offer):
            return False
        # A subscription's login is good only for Claude Code's own request, as it was written.
        return request.format in engine.formats and (engine.relay or engine.billing == "subscription")

    async def call(self, attempt: Attempt) -> Reply:
        """One try, which raises only EngineFailure. A stream is returned once its first content is here."""
        if self.relays(attempt.request, attempt.offer):
            return await self._relay.call(attempt)
        return await (await self._translation()).call(attempt)

    async def count_tokens(self, attempt: Attempt) -> Reply | None:
        """The provider's own count, where it speaks the client's format."""
        if attempt.request.format not in attempt.offer.engine.formats:
            return None
        return await self._relay.count_tokens(attempt)

    async def close(self) -> None:
        await self._relay.close()
        if self._translator:
            await self._translator.close()

    async def _translation(self) -> Translator:
        if self._translator is None:
            await asyncio.to_thread(import_module, "router.engines.translation.translator")
            self._translator = self._translator or Translator(self._relay)
        return self._translator
