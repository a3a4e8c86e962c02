"""Anthropic's prompt cache: entries are written at marks, and found from a later mark."""

import time
from typing import NamedTuple

from .script import Tokens

LOOKBACK = 20
LIFETIMES = {"5m": 300, "1h": 3600}


class Prefix(NamedTuple):
    """The prompt up to and including one block."""

    digest: bytes
    tokens: int
    ttl: str | None  # set where the block is marked


class PromptCache:
    def __init__(self):
        self.skipped_seconds = 0
        self._entries = {}

    def use(self, model, prefixes, minimum):
        """Read the longest cached prefix, write the marked ones beyond it, and split the input."""
        now = time.monotonic() + self.skipped_seconds
        marks = [index for index, prefix in enumerate(prefixes) if prefix.ttl and prefix.tokens >= minimum]
        reachable = {index for mark in marks for index in range(max(0, mark - LOOKBACK), mark + 1)}
        read = 0
        for index in sorted(reachable):
            key = (model, prefixes[index].digest)
            expires, lifetime = self._entries.get(key, (0, 0))
            if expires > now:
                read = prefixes[index].tokens
                self._entries[key] = (now + lifetime, lifetime)
        long = cached = read
        for prefix in (prefixes[mark] for mark in marks if prefixes[mark].tokens > read):
            lifetime = LIFETIMES[prefix.ttl]
            self._entries[model, prefix.digest] = (now + lifetime, lifetime)
            cached = prefix.tokens
            long = cached if prefix.ttl == "1h" else long
        return Tokens(
            input=prefixes[-1].tokens - cached,
            cache_read=read,
            cache_write=cached - long,
            cache_write_long=long - read,
        )
