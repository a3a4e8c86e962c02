"""What a Router keeps open, and how that is closed when the program ends or forks."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakSet

from router.booking import Books
from router.config.settings import AlertSettings
from router.errors import RouterError
from router.lineup import Lineup
from router.store.ledger import open_ledger
from router.types import Event
lazy from router.alerts import Courier
lazy from router.api.background import Background, Errand

_LAST_THREAD = "router-exit"


class Resources:
    """Each is opened when it is first needed, and again after `close`."""

    def __init__(self, lineup: Lineup) -> None:
        self.lineup = lineup
        settings = lineup.roster.settings
        self._books = Books(open_ledger(settings), settings, self._deliver)
        self._couriers: list[tuple[AlertSettings, Courier]] = []
        self._background: Background | None = None
        self._books_lock, self._background_lock = threading.RLock(), threading.RLock()
        _process.open.add(self)

    @property
    def is_running(self) -> bool:
        return self._background is not None

    @contextmanager
    def books(self) -> Iterator[Books]:
        """For work that calls no engine, and so needs no event loop."""
        _process.check()
        with self._books_lock:
            self.lineup.refresh()
            if (settings := self.lineup.roster.settings) is not self._books.settings:
                self._books.use(settings)
            yield self._books

    def start(self, errand: Errand) -> None:
        _process.check()
        with self._background_lock:
            if self._background is None:
                _process.close_at_the_end()
                self._background = Background(self.lineup)
            self._background.start(errand)

    def close(self) -> None:
        if _process.forked_while_busy:
            return
        with self._background_lock, self._books_lock:
            background, self._background = self._background, None
            if background:
                background.close()
            while self._couriers:
                self._couriers.pop()[1].close()
            self._books.ledger.close()

    def close_soon(self) -> None:
        """For the garbage collector, which runs on any thread and must not wait."""
        if self._background or self._couriers:
            threading.Thread(target=self.close, name="router-close", daemon=False).start()
        else:
            self.close()

    @contextmanager
    def forking(self) -> Iterator[bool]:
        """Closes everything unless calls are under way, and tells whether it could."""
        with self._background_lock, self._books_lock:
            if idle := self._background is None or self._background.is_idle:
                self.close()
            yield idle

    def _deliver(self, event: Event) -> None:
        _process.close_at_the_end()
        alerts = self._books.settings.alerts
        if not self._couriers or self._couriers[-1][0] != alerts:
            self._couriers.append((alerts, Courier(alerts)))
        self._couriers[-1][1].send(event)


class _Process:
    def __init__(self) -> None:
        self.open: WeakSet[Resources] = WeakSet()
        self.forked_while_busy = False
        self._last_thread: threading.Thread | None = None
        self._fork = threading.local()
        atexit.register(self._close_all)
        os.register_at_fork(
            before=self._before_fork, after_in_parent=self._after_fork, after_in_child=self._in_child
        )

    def check(self) -> None:
        if self.forked_while_busy:
            raise RouterError(
                "This process was forked while a call was under way, so it cannot use the ledger safely. "
                "Start it with multiprocessing's `spawn` method, or fork between calls."
            )

    def close_at_the_end(self) -> None:
        """`atexit` alone is too late to start an alert's thread, and multiprocessing's children skip it."""
        if not (self._last_thread and self._last_thread.is_alive()):
            self._last_thread = threading.Thread(target=self._outlast, name=_LAST_THREAD, daemon=False)
            self._last_thread.start()

    def _outlast(self) -> None:
        while others := [
            thread
            for thread in threading.enumerate()
            if thread.is_alive() and not thread.daemon and thread.name != _LAST_THREAD
        ]:
            others[0].join()
        self._close_all()

    def _close_all(self) -> None:
        for resources in tuple(self.open):
            resources.close()

    def _before_fork(self) -> None:
        # A connection that crosses a fork can corrupt a ledger.
        self._fork.locks = locks = ExitStack()
        self._fork.idle = [locks.enter_context(resources.forking()) for resources in tuple(self.open)]

    def _after_fork(self) -> None:
        self._fork.locks.close()

    def _in_child(self) -> None:
        self.forked_while_busy |= not all(self._fork.idle)
        self._after_fork()


_process = _Process()
