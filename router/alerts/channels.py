"""The places that an alert can go. Each sender blocks, and raises Undelivered."""

import logging
import os
import subprocess
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec
lazy import requests
lazy from apprise import Apprise, NotifyFormat, NotifyType

from router.config.settings import AlertSettings
from router.types import Event

TIMEOUT = 5.0
"""Seconds of silence from a webhook."""
COMMAND_TIMEOUT = 60.0
"""Seconds. Speaking an alert aloud takes about fifteen."""


class Undelivered(Exception):
    """The cause, in words that hold no part of a URL: for most services the URL is the password."""


class Channel(NamedTuple):
    name: str
    """Safe to log."""
    send: Callable[[Event], None]
    only: tuple[str, ...] = ()
    """Levels and event names. An alert needs one of them, if there are any."""

    def wants(self, event: Event) -> bool:
        return not self.only or event.level in self.only or event.event in self.only


def channels(settings: AlertSettings) -> list[Channel]:
    found = []
    if settings.webhook:
        found.append(Channel("webhook", partial(_post, settings.webhook), settings.webhook_events))
    for number, url in enumerate(settings.apprise, 1):
        scheme, separator, _ = url.partition("://")
        service = f" ({scheme})" if separator and scheme.isalnum() else ""
        found.append(Channel(f"apprise {number}{service}", partial(_notify, url)))
    if settings.command:
        found.append(Channel("command", partial(_run, settings.command)))
    return found


def _post(url: str, event: Event) -> None:
    try:
        # A redirect would turn the POST into an empty GET, which then looks like success.
        with requests.post(
            url,
            data=msgspec.json.encode(event),
            headers={"Content-Type": "application/json", "User-Agent": "budget-router"},
            timeout=TIMEOUT,
            allow_redirects=False,
            stream=True,
        ) as reply:
            status = reply.status_code
    except requests.Timeout:
        raise Undelivered(f"no answer within {TIMEOUT:g} s") from None
    except requests.exceptions.SSLError:
        raise Undelivered("no secure connection; check the server's certificate") from None
    except ValueError:
        raise Undelivered("the URL is not valid; paste it again") from None
    except OSError:
        raise Undelivered("no connection; check the URL and the network") from None
    if status >= 300:
        advice = "set the URL that it redirects to" if status < 400 else "check the URL and the receiver"
        raise Undelivered(f"it answered HTTP {status}; {advice}")


def _notify(url: str, event: Event) -> None:
    # Apprise's own log lines quote URLs.
    logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
    service = Apprise()
    if not service.add(url):
        raise Undelivered("Apprise cannot use this URL here; `apprise --details` lists the forms and needs")
    kind = {"warn": NotifyType.WARNING, "critical": NotifyType.FAILURE}.get(event.level, NotifyType.INFO)
    if not service.notify(event.text, "budget-router", notify_type=kind, body_format=NotifyFormat.TEXT):
        raise Undelivered("the service did not take it; `apprise -vv -b test URL` shows why")


def _run(command: tuple[str, ...], event: Event) -> None:
    try:
        # Its output is dropped: it could land on a full-screen agent, or in a hook's JSON.
        finished = subprocess.run(
            [os.path.expanduser(word) for word in command],  # noqa: PTH111 - Path would rewrite a URL
            input=f"{event.text}\n".encode(errors="replace"),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=COMMAND_TIMEOUT,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Undelivered(f"{command[0]} was stopped after {COMMAND_TIMEOUT:g} s") from None
    except OSError as error:
        raise Undelivered(f"{command[0]} cannot be run ({error.strerror}); check alerts.command") from None
    if finished.returncode:
        raise Undelivered(f"{command[0]} ended with status {finished.returncode}; run it by hand to see why")
