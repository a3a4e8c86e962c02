"""Faults that show only in the whole proxy, and that users have met in other gateways."""

import asyncio
import gc
import re

import aiohttp
import psutil
import pytest
from aiohttp.client_reqrep import ClientResponse

from router.answers import Answer
from router.engines import Attempt
from tests.simulated import Reply, Tokens
from tests.world import KEY, eventually

PATHS = ("/v1/messages", "/v1/chat/completions")
"""To Claude, one is relayed and the other translated."""


async def leave_streams(url, count):
    body = {"model": "PNC", "max_tokens": 99, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}

    async def leave(session, path):
        async with session.post(path, json=body) as reply:
            assert reply.status == 200
            await reply.content.readuntil(b"tok ")

    connector, headers = aiohttp.TCPConnector(limit=20), {"authorization": f"Bearer {KEY}"}
    async with aiohttp.ClientSession(url, connector=connector, headers=headers) as session:
        await asyncio.gather(*(leave(session, PATHS[number % 2]) for number in range(count)))


def test_500_cancelled_streams_leave_no_socket_and_nothing_of_theirs_in_memory(world, proxy):
    def in_use():
        gc.collect()
        kept = sum(type(thing) in (Answer, Attempt, ClientResponse) for thing in gc.get_objects())
        return len(psutil.Process().net_connections()), kept

    world.claude.default = Reply(chunks=10, stall_after=2)
    sockets, objects = in_use()
    asyncio.run(leave_streams(proxy.url, 500))

    def all_are_gone():
        assert (world.claude.cancelled, world.claude.open_streams) == (500, 0)
        assert [call.outcome for call in world.calls()] == ["cancelled"] * 500
        now = in_use()
        # The ledger's thread may still hold its last batch.
        assert now[0] <= sockets and now[1] <= objects + 20

    eventually(all_are_gone)


@pytest.mark.parametrize(("engine", "ask"), [("PNC", "messages"), ("PNC", "chat"), ("PNX", "chat")])
def test_a_stream_that_comes_a_byte_at_a_time_gives_the_same_bytes_and_row(world, proxy, engine, ask):
    texts = []
    for slowly in (False, True):
        reply = Reply("a 🦊 b", tokens=Tokens(input=7, output=40, cache_read=900), byte_at_a_time=slowly)
        world.claude.default = world.openai.default = reply
        text = getattr(proxy, ask)(model=engine, stream=True).text
        texts.append(re.sub(r'"(id|created)":[^,]+', "", text))
    assert texts[0] == texts[1] and "🦊" in texts[0]
    rows = [
        (c.input_tokens, c.output_tokens, c.cache_read_tokens, c.estimated, c.cost) for c in world.calls()
    ]
    assert rows == [(7, 40, 900, False, 504_000)] * 2
