"""Several processes on one port. They share nothing but the ledger, so each is a proxy like any other."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait

import uvloop

from router.errors import RouterError
from router.lineup import Lineup
from router.server import STOP_SIGNALS, STOPPING, serve_until
from router.types import Secret

SHORTEST_LIFE = 2.0
"""Seconds. A worker that dies sooner is replaced only then, so that one which cannot start does not spin."""

log = logging.getLogger("router.server")


class _Worker:
    def __init__(self, number: int, listener: socket.socket, key: Secret) -> None:
        context = multiprocessing.get_context("spawn")
        self.line, far_end = context.Pipe()
        """The worker says on it when it is ready, and stops when it closes, even if we are killed."""
        self.process = context.Process(target=_work, args=(number, listener, key, far_end))
        self.process.start()
        self.started = time.monotonic()
        far_end.close()

    def wait_until_ready(self) -> None:
        try:
            self.line.recv()
        except EOFError:
            raise RouterError("A worker could not start; the lines above say why.") from None


def supervise(count: int, listener: socket.socket, key: Secret, on_ready: Callable[[], None]) -> None:
    """Keep `count` workers running until a signal comes."""
    workers: list[_Worker] = []
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="router-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        try:
            workers.extend(_Worker(number, listener, key) for number in range(count))
            for worker in workers:
                worker.wait_until_ready()
            on_ready()
            while True:
                _replace_the_dead(workers, listener, key)
        except KeyboardInterrupt:
            log.warning(STOPPING)
        finally:
            listener.close()
            _stop(workers)


def _replace_the_dead(workers: list[_Worker], listener: socket.socket, key: Secret) -> None:
    ended = wait([worker.process.sentinel for worker in workers])
    for number, worker in enumerate(workers):
        if (process := worker.process).sentinel in ended:
            process.join()
            worker.line.close()
            log.error("Worker %s ended with status %s; starting another.", process.pid, process.exitcode)
            time.sleep(max(0, worker.started + SHORTEST_LIFE - time.monotonic()))
            workers[number] = _Worker(number, listener, key)


def _stop(workers: list[_Worker]) -> None:
    with suppress(KeyboardInterrupt):
        for worker in workers:
            worker.line.close()
        for worker in workers:
            worker.process.join()
    for worker in workers:
        worker.process.kill()
        worker.process.join()


def _work(number: int, listener: socket.socket, key: Secret, line: Connection) -> None:
    # Ctrl-C reaches every process of the group, and only the supervisor is to count how often.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.basicConfig(format="%(message)s", level=logging.WARNING)

    async def serve() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def on_hang_up() -> None:
            loop.remove_reader(line.fileno())
            stop.set()

        def on_ready() -> None:
            with suppress(ConnectionError):
                line.send(None)

        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_reader(line.fileno(), on_hang_up)
        await serve_until(stop, Lineup(), listener, key, on_ready, keeps_up_reports=number == 0)

    try:
        uvloop.run(serve())
    except RouterError as error:
        log.error("Error: %s", error)
        raise SystemExit(error.exit_status) from None
