"""`python -m tests.simulated`: the providers in a process of their own."""

import asyncio
import json
import signal

import click
import uvloop

from . import Anthropic, Gemini, Ollama, OpenAI
from .cheap import CheapServer


@click.command()
@click.option("--cheap", is_flag=True, help="Record nothing and send pre-encoded replies, for benchmarks.")
@click.option("--chunks", default=200, show_default=True, help="Chunks in a cheap stream.")
@click.option("--gap", default=0.002, show_default=True, help="Seconds between them.")
def main(cheap, chunks, gap):
    """Serve the four providers on loopback until stopped. The first line printed is their URLs and keys."""
    uvloop.run(serve(cheap, chunks, gap))


async def serve(cheap, chunks, gap):
    stop, addresses, servers = asyncio.Event(), {}, []
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    for provider in (Anthropic(), OpenAI(), Gemini(), Ollama()):
        listener = provider.listen()
        handler = CheapServer(provider, chunks, gap).handle if cheap else provider.handle
        servers.append(provider.serve(listener, handler, stop))
        addresses[provider.name.lower()] = {"url": provider.url, "key": provider.key}
    click.echo(json.dumps(addresses))
    await asyncio.gather(*servers)


main()
