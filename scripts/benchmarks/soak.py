"""A thousand open streams, a reader that stalls, and a long run with cancellations and provider errors."""

import asyncio
import random
import resource
import statistics
import time
from collections import Counter
from contextlib import suppress

import aiohttp
import click
import uvloop

from tests.simulated import Anthropic, Failure, OpenAI, Reply

from .prompts import FORMATS, path_of, questions, turns
from .servers import CHUNKS, Stage, engine
from .tables import show
from .traffic import CONNECTIONS, Caller, new_session

HUGE = Reply(chunks=["x" * 10_000] * 4000, ignore_cap=True)
USUAL = Reply(chunks=20, gap=0.005)
TROUBLES = (
    *(Failure.overloaded(), Failure.server_error(), Failure.disconnect(), Failure(400)),
    *(Reply(chunks=20, break_after=5), Reply(chunks=20, error_after=5), Reply(chunks=20, stall_after=5)),
    Reply(chunks=20, omit_usage=True),
)
PARTS = ("streams", "reader", "soak")


@click.command()
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
@click.option("--streams", default=1000, show_default=True, help="How many are open at once.")
@click.option("--minutes", default=10.0, show_default=True, help="The length of the soak.")
def main(parts, streams, minutes):
    """It fails if a reply is wrong, a call is not booked, or a hold or a provider's stream is left open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, streams + 1000), hard))
    work = {"streams": (_many_streams, streams), "reader": (_stalled_reader,), "soak": (_soak, 60 * minutes)}
    for run, *arguments in map(work.get, parts):
        with Stage() as stage:
            uvloop.run(run(stage, *arguments))


def _engine(name, provider):
    return engine(name, {"url": provider.url, "key": provider.key})


def _require(holds, otherwise):
    if not holds:
        raise click.ClickException(otherwise)


async def _many_streams(stage, streams):
    server = stage.proxy({"paid": engine("openai", stage.providers("--gap=0.15")["openai"])})
    caller = Caller(server, "chat", "auto", True, questions, streams)
    idle, sockets, megabytes = server.megabytes(), 0, 0
    async with new_session() as session:
        calling = asyncio.ensure_future(caller.run(session, 0))
        while (await asyncio.wait([calling], timeout=2))[1]:
            sockets, megabytes = max(sockets, server.sockets()), max(megabytes, server.megabytes())
        await calling
    server.check_ledger(caller.calls)
    _require(sockets >= 2 * streams, f"The streams were never all open: at most {sockets} sockets.")
    click.echo(
        f"{streams:,} streams of {CHUNKS} chunks were open at once, on {sockets:,} sockets and in"
        f" {megabytes:.0f} MB ({idle:.0f} MB idle). Each was whole, and booked.\n"
    )


async def _stalled_reader(stage):
    provider = stage.enter_context(OpenAI())
    provider.default = Reply(chunks=CHUNKS)
    server = stage.proxy({"paid": _engine("openai", provider)})
    others = Caller(server, "chat", "auto", True, questions, 1)

    async def first_token():
        others.first_tokens.clear()
        await others.run(session, 3)
        return f"{1000 * statistics.median(others.first_tokens):.1f} ms"

    async with new_session() as session:
        rows = [["Before", await first_token(), f"{server.megabytes():.0f} MB"]]
        provider.script(HUGE)
        async with session.post(others.url, data=next(others.bodies[0])) as stalled:
            rows.append(["While it stalls", await first_token(), f"{server.megabytes():.0f} MB"])
            _require(provider.open_streams == 1, "The stalled reader's provider was not held back.")
            received = await stalled.read()
        _require(received.count(HUGE.chunks[0].encode()) == len(HUGE.chunks), "The stalled reply lost text.")
    server.check_ledger([*others.calls, stalled.headers["x-route-call"]])
    title = "One client stops reading a 40 MB answer. Its provider was held back, and it lost nothing."
    show(title, ["", "Others' first token", "Memory"], rows)


async def _soak(stage, seconds):
    dice, outcomes, answered = random.Random(0), Counter(), set()
    providers = {"anthropic": stage.enter_context(Anthropic()), "openai": stage.enter_context(OpenAI())}
    # An unstreamed call is heard out after its client leaves, so a stalled one lasts as long as the timeout.
    server = stage.proxy({name: _engine(name, one) | {"timeout": "10s"} for name, one in providers.items()})
    kinds = [
        (server.url + path_of(format, model, stream), prompts(format, model, stream))
        for format in FORMATS
        for model in ("auto", *providers)
        for stream in (True, False)
        for prompts in (questions, questions, lambda *kind: turns(*kind, messages=10))
    ]

    async def call(url, bodies):
        try:
            # One client in ten leaves early, and all leave a provider that has stalled.
            async with asyncio.timeout(dice.uniform(0, 0.15) if dice.random() < 0.1 else 5):
                async with session.post(url, data=next(bodies)) as reply:
                    if reply.ok:
                        answered.add(reply.headers["x-route-call"])
                    await reply.read()
            outcomes["answered" if reply.ok else "errors"] += 1
        except TimeoutError:
            outcomes["cancelled"] += 1
        except aiohttp.ClientPayloadError:
            outcomes["errors"] += 1

    async def keep_calling():
        while time.monotonic() < began + seconds:
            await call(*dice.choice(kinds))

    def report():
        counts = "".join(f"{outcomes[name]:>11,}" for name in ("answered", "cancelled", "errors"))
        click.echo(f"{time.monotonic() - began:>7.0f}{counts}{server.megabytes():>7.0f}{server.sockets():>9}")
        for provider in providers.values():
            for records in (provider.requests, provider.calls, provider.billed):
                records.clear()

    click.echo("Four formats to two providers, of whose replies one in twenty goes wrong")
    click.echo(f"{'Seconds':>7}{'Answered':>11}{'Cancelled':>11}{'Errors':>11}{'MB':>7}{'Sockets':>9}")
    async with new_session() as session:
        await Caller(server, "chat", "anthropic", False, questions, 1).run(session, 0)  # Loads litellm.
        for provider in providers.values():
            provider.default = lambda request: dice.choice(TROUBLES) if dice.random() < 0.05 else USUAL
        began = time.monotonic()
        calling = asyncio.gather(*(keep_calling() for _ in range(2 * CONNECTIONS)))
        while (await asyncio.wait([calling], timeout=seconds / 20))[1]:
            report()
        await calling
    with suppress(TimeoutError):
        async with asyncio.timeout(30):
            while server.ledger("SELECT id FROM holds") or any(p.open_streams for p in providers.values()):
                await asyncio.sleep(0.2)
    report()
    _require(not server.ledger("SELECT id FROM holds"), "Holds were left in the ledger.")
    _require(not any(p.open_streams for p in providers.values()), "Streams were left open at a provider.")
    missing = answered - {row[0] for row in server.ledger("SELECT id FROM calls")}
    _require(not missing, f"{len(missing)} answered calls were not booked.")
    booked = server.ledger("SELECT outcome, COUNT(*) FROM calls GROUP BY 1 ORDER BY 2 DESC")
    click.echo(
        f"No hold or stream is left. Booked: {', '.join(f'{n:,} {outcome}' for outcome, n in booked)}."
    )
    before, crashed, trace = (server.home / "log").read_text().partition("Traceback")
    _require(not crashed, f"The proxy logged an error:\n{before[-400:]}{crashed}{trace[:3000]}")
