"""The process in which `route exec` keeps its own proxy. It serves until its standard input ends."""

import asyncio
import logging
import os
import socket
import sys

import uvloop

from router.config.home import proxy_key
from router.errors import RouterError
from router.lineup import Lineup
from router.server import serving


async def _serve(listener: socket.socket) -> None:
    lineup = Lineup()
    async with serving(lineup, listener, proxy_key(lineup.roster.settings.home, os.environ)):
        await asyncio.to_thread(sys.stdin.buffer.read)


if __name__ == "__main__":
    logging.basicConfig(format="budget-router: %(message)s", level=logging.WARNING)
    try:
        uvloop.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
    except RouterError as error:
        sys.exit(f"Error: {error}")
