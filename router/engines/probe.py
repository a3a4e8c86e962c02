"""Asks an engine for its list of models: a free way to learn whether it answers, and takes the key."""

from typing import NamedTuple

import msgspec
import requests

from router.engines.addresses import ANTHROPIC_VERSION, auth_headers, url
from router.types import Offer

TIMEOUT_SECONDS = 5


class _Model(msgspec.Struct):
    id: str = ""
    name: str = ""


class _Listing(msgspec.Struct, rename={"next_page": "nextPageToken"}):
    data: list[_Model] = []
    models: list[_Model] = []
    has_more: bool = False
    next_page: str = ""


class Probe(NamedTuple):
    problem: str | None = None
    models: frozenset[str] | None = None
    """All that it has, if it said."""


def probe(offer: Offer) -> Probe:
    engine = offer.engine
    format = engine.formats[0]
    endpoint = url(offer, format).removesuffix("/completions")
    address = (
        endpoint.partition("/models/")[0] if format == "gemini" else endpoint.rpartition("/")[0]
    ) + "/models"
    headers = auth_headers(engine, format) | (
        {"anthropic-version": ANTHROPIC_VERSION} if format == "messages" else {}
    )
    try:
        # A function as `auth` keeps ~/.netrc from replacing the key.
        reply = requests.get(
            address,
            headers=headers,
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,
            auth=lambda request: request,
        )
    except requests.RequestException as error:
        # The error's own text can hold the address, and that a password.
        where = f"engines.{engine.name}.api_base" if engine.api_base else "the network"
        return Probe(f"it does not answer ({type(error).__name__}); check {where}")
    if reply.status_code in (401, 403) or (reply.status_code == 400 and b"API key" in reply.content):
        return Probe(f"it refuses the key (status {reply.status_code})")
    try:
        listing = msgspec.json.decode(reply.content, type=_Listing)
    except msgspec.DecodeError:
        return Probe()
    names = frozenset(
        model.id or model.name.removeprefix("models/") for model in listing.data + listing.models
    )
    return Probe(models=names if names and not (listing.has_more or listing.next_page) else None)
