"""Calls that wait for other calls' holds take their turns in order, with one line for each budget."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

POLL_SECONDS = 0.03
"""How soon the first in line sees what another process has settled."""


class Lines:
    def __init__(self) -> None:
        self.promised: dict[str, int] = {}
        """What the first in each line needs. Replaced, never changed: the ledger's thread reads it."""
        self._locks: dict[str, asyncio.Lock] = {}
        self._lengths: Counter[str] = Counter()
        self._settled = asyncio.Event()

    @asynccontextmanager
    async def first_in(self, bucket: str, amount: int, deadline: float) -> AsyncIterator[bool]:
        """Gives False if the deadline came before this call's turn."""
        lock = self._locks.setdefault(bucket, asyncio.Lock())
        self._lengths[bucket] += 1
        is_first = False
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    is_first = await lock.acquire()
            if is_first:
                self.promised = {**self.promised, bucket: amount}
            yield is_first
        finally:
            if is_first:
                lock.release()
            self._lengths[bucket] -= 1
            if not self._lengths[bucket]:
                del self._lengths[bucket], self._locks[bucket]
                self.promised = {other: need for other, need in self.promised.items() if other != bucket}

    async def next_chance(self) -> None:
        self._settled.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await self._settled.wait()

    def wake(self) -> None:
        self._settled.set()
