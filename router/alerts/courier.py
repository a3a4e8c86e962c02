"""Takes alerts to their channels in the background."""

import logging
import threading
import time
from collections import deque
from datetime import UTC, datetime

from router.alerts.channels import Channel, Undelivered, channels
from router.config.settings import AlertSettings
from router.types import Event

RETRY_DELAY = 1.0
CLOSING_WAIT = 15.0
"""Seconds. Enough for both tries at a webhook that stays silent."""
MOST_WAITING = 1000
"""Alerts queued for one channel. Past that, new ones go to the terminal alone."""

log = logging.getLogger("router.alerts")


class Courier:
    def __init__(self, settings: AlertSettings) -> None:
        self._lanes = [_Lane(channel) for channel in channels(settings)]

    def send(self, event: Event) -> None:
        """Returns at once. Any thread may call it."""
        # The text may quote a provider, whose control characters a terminal would obey.
        line = "".join(character if character.isprintable() else " " for character in event.text)
        # Never below WARNING, which is all that Python shows where nobody has set logging up.
        log.log(logging.ERROR if event.level == "critical" else logging.WARNING, "%s", line)
        for lane in self._lanes:
            if lane.channel.wants(event):
                lane.add(event)

    def close(self) -> None:
        """Waits for the deliveries under way, up to CLOSING_WAIT in all."""
        deadline = time.monotonic() + CLOSING_WAIT
        for lane in self._lanes:
            if left := lane.drain(deadline - time.monotonic()):
                log.warning("Gave up waiting for the %s, with %d alert(s) to go", lane.channel.name, left)

    def test(self) -> dict[str, str | None]:
        """Tries each channel once, whatever its filter. Gives what went wrong on each, or None."""
        event = Event(
            event="cost_alert",
            level="info",
            text="This is a test alert from budget-router.",
            timestamp=datetime.now(UTC).isoformat(),
        )
        log.warning("%s", event.text)
        return {"terminal": None} | {lane.channel.name: _try(lane.channel, event) for lane in self._lanes}


class _Lane:
    """One channel's queue, so that its alerts keep their order and a slow channel holds up no other."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._waiting: deque[Event] = deque()
        """The first is being delivered. A thread runs exactly while there is one."""
        self._changed = threading.Condition()

    def add(self, event: Event) -> None:
        with self._changed:
            if len(self._waiting) >= MOST_WAITING:
                log.warning("An alert was not sent to the %s, which is too far behind", self.channel.name)
                return
            self._waiting.append(event)
            if len(self._waiting) == 1:
                # A daemon, so that a stuck channel cannot keep a command from ending.
                threading.Thread(target=self._work, name="alerts", daemon=True).start()

    def drain(self, seconds: float) -> int:
        """How many alerts are left after the wait."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, seconds)
            return len(self._waiting)

    def _work(self) -> None:
        while True:
            self._deliver(self._waiting[0])
            with self._changed:
                self._waiting.popleft()
                if not self._waiting:
                    self._changed.notify_all()
                    return

    def _deliver(self, event: Event) -> None:
        if _try(self.channel, event):
            time.sleep(RETRY_DELAY)
            if problem := _try(self.channel, event):
                log.warning("An alert did not reach the %s: %s", self.channel.name, problem)


def _try(channel: Channel, event: Event) -> str | None:
    try:
        channel.send(event)
    except Undelivered as problem:
        return str(problem)
    except Exception as error:  # noqa: BLE001 - a traceback could show the URL, and would end the lane
        return f"it failed with {type(error).__name__}; check its setting"
    return None
