"""The proxy: HTTP in front of the gateway."""

import asyncio
import logging
import resource
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from router.booking import open_books
from router.config.settings import Settings
from router.config.weights import load_classifier
from router.errors import LedgerError, RouterError
from router.gateway import Gateway
from router.lineup import Lineup
from router.server.app import make_app
from router.server.call_log import call_log
from router.types import Secret
lazy from router.reports.importing import finish_imports
lazy from router.reports.queries import keep_up

BACKLOG = 4096
LONGEST_DRAIN = 900
"""Seconds that calls in flight get to finish when the proxy is stopped."""
STOPPING = "Stopping once the calls in flight have finished. Send the signal again to stop at once."
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
KEEP_UP_SECONDS = 300

log = logging.getLogger("router.server")


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise RouterError(
            f"Cannot listen on {host}:{port} ({error.strerror}); choose another with --port or --host."
        ) from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(lineup: Lineup, listener: socket.socket, key: Secret) -> AsyncIterator[Gateway]:
    """On the way out it stops listening, and lets the calls in flight finish."""
    _allow_many_sockets()
    load_classifier()
    async with Gateway(lineup) as gateway:
        runner = web.AppRunner(
            make_app(gateway, key), access_log=None, handler_cancellation=True, shutdown_timeout=LONGEST_DRAIN
        )
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        try:
            yield gateway
        finally:
            gateway.desk.closing = True
            await runner.cleanup()


async def serve_until(
    stop: asyncio.Event,
    lineup: Lineup,
    listener: socket.socket,
    key: Secret,
    on_ready: Callable[[], None],
    *,
    keeps_up_reports: bool = True,
) -> None:
    """As a service: with the log of calls, and the reports kept ready."""
    stopped = threading.Event()
    if keeps_up_reports:
        arguments = lineup.roster.settings, stopped
        threading.Thread(target=_keep_up_reports, args=arguments, name="reports", daemon=True).start()
    with call_log() as log_call:
        async with serving(lineup, listener, key) as gateway:
            gateway.desk.on_booked.append(log_call)
            on_ready()
            await stop.wait()
            stopped.set()


async def serve_until_signalled(
    lineup: Lineup, listener: socket.socket, key: Secret, on_ready: Callable[[], None]
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        log.warning(STOPPING)
        stop.set()
        for number in STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, on_signal)
    await serve_until(stop, lineup, listener, key, on_ready)


def _keep_up_reports(settings: Settings, stopped: threading.Event) -> None:
    while not stopped.wait(KEEP_UP_SECONDS):
        with suppress(LedgerError), open_books(settings) as books:
            finish_imports(books)
            keep_up(books.ledger)


def _allow_many_sockets() -> None:
    """Each open stream takes two, and the usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
