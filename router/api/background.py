"""A gateway on a thread of its own, where leases are renewed whatever the program's threads are doing."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import uvloop

from router.errors import RouterError
from router.gateway import Gateway
from router.lineup import Lineup


class Errand:
    """Some work for the gateway. Any thread may stop it, or wait on `ended`."""

    def __init__(self, work: Callable[[Gateway], Awaitable[None]]) -> None:
        self.work = work
        self.ended: Future[None] = Future()
        """Set only once the work has tidied up, so it cannot be cancelled."""
        self.ended.set_running_or_notify_cancel()
        self._task: asyncio.Task[None] | None = None
        self._stopped = False

    def stop(self) -> None:
        """It takes no lock, since the garbage collector calls it."""
        self._stopped, was_stopped = True, self._stopped
        if self._task and not was_stopped:
            with suppress(RuntimeError):  # The loop has closed, so the work is over.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    async def run(self, gateway: Callable[[], Awaitable[Gateway]]) -> None:
        self._task = asyncio.current_task()
        try:
            if self._stopped:
                raise asyncio.CancelledError
            await self.work(await gateway())
        except asyncio.CancelledError:
            self.ended.set_exception(RouterError("The call was stopped, because its Router was closed."))
        except Exception as error:  # noqa: BLE001 - it is raised again in the thread that asked
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)


class Background:
    def __init__(self, lineup: Lineup) -> None:
        self._lineup = lineup
        self._loop = uvloop.new_event_loop()
        self._loop.set_default_executor(_PlainThreads())
        self._gateway: Gateway | None = None
        self._opening, self._closing = asyncio.Lock(), asyncio.Event()
        self._errands: set[Errand] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._run, name="router", daemon=True)
        self._thread.start()

    @property
    def is_idle(self) -> bool:
        return all(errand.ended.done() for errand in tuple(self._errands))

    def start(self, errand: Errand) -> None:
        self._errands.add(errand)
        self._loop.call_soon_threadsafe(self._begin, errand)

    def close(self) -> None:
        """Stops what is under way, and returns once that is booked and its alerts are delivered."""
        for errand in tuple(self._errands):
            errand.stop()
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _begin(self, errand: Errand) -> None:
        task = self._loop.create_task(errand.run(self._open))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._errands.discard(errand))

    async def _open(self) -> Gateway:
        """A ledger that cannot be opened fails one call, and the next tries again."""
        async with self._opening:
            self._gateway = self._gateway or await Gateway(self._lineup).__aenter__()
        return self._gateway

    def _run(self) -> None:
        self._loop.run_until_complete(self._serve())
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    async def _serve(self) -> None:
        await self._closing.wait()
        await asyncio.gather(*self._tasks)
        if self._gateway:
            await self._gateway.__aexit__()
        # litellm leaves workers of its own on the loop.
        strays = asyncio.all_tasks() - {asyncio.current_task()}
        for task in strays:
            task.cancel()
        await asyncio.gather(*strays, return_exceptions=True)


class _PlainThreads(ThreadPoolExecutor):
    """The usual pool refuses work once the main thread has ended, which is when the last calls are booked."""

    def submit[T](self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function(*arguments, **options))
            except Exception as error:  # noqa: BLE001 - it is raised again in the task that asked
                future.set_exception(error)

        threading.Thread(target=run, name="router-chore", daemon=True).start()
        return future
