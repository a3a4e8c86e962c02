"""A run's labels and terms, carried on the end of the key that its programs are given.

Every SDK can be given a key through the environment, and few can be given headers.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct

from router.errors import BadRequest
from router.types import RUN_MARK, SECOND, Micros, Secret

KEY_HEADERS = ("x-route-key", "authorization", "x-api-key", "x-goog-api-key")
WITHIN = "::"
"""The session `a::b` counts towards the session `a` as well."""

_ENCODED = re.compile(r"[\w-]{1,8000}", re.ASCII)


class RunTerms(Struct, frozen=True, kw_only=True, array_like=True):
    """A run's cap is not here: the ledger keeps it, under the session."""

    session: str | None = None
    project: str | None = None
    wave: str | None = None
    agent: str | None = None
    private: bool = False
    local: bool = False
    wait: Micros = 0

    def encoded(self) -> str:
        return urlsafe_b64encode(msgspec.msgpack.encode(self)).decode().rstrip("=")


@lru_cache(maxsize=256)
def decode_terms(text: str) -> RunTerms:
    try:
        if _ENCODED.fullmatch(text):
            return msgspec.msgpack.decode(urlsafe_b64decode(text + "=="), type=RunTerms)
    except ValueError, msgspec.DecodeError:
        pass
    raise BadRequest("The run's terms, which follow its key, are damaged; pass the key on whole.")


def bare_key(key: str) -> Secret:
    return Secret(key.partition(RUN_MARK)[0])


def key_with(key: str, terms: RunTerms) -> Secret:
    return bare_key(key) if terms == RunTerms() else Secret(f"{bare_key(key)}{RUN_MARK}{terms.encoded()}")


def terms_in(key: str) -> RunTerms | None:
    _, mark, encoded = key.strip().partition(RUN_MARK)
    return decode_terms(encoded) if mark else None


def with_run_terms(headers: Mapping[str, str]) -> Mapping[str, str]:
    """The headers, with the terms of their key spelt out. A request can add to those, but not shed them."""
    for name in KEY_HEADERS:
        if RUN_MARK in headers.get(name, "") and (terms := terms_in(headers[name])):
            return _spelt_out(terms, {name.lower(): value for name, value in headers.items()})
    return headers


def _spelt_out(terms: RunTerms, headers: dict[str, str]) -> dict[str, str]:
    defaults = {"project": terms.project, "wave": terms.wave, "agent": terms.agent}
    defaults["wait"] = f"{terms.wait // SECOND}s" if terms.wait >= SECOND else None
    for name, value in defaults.items():
        if value and not headers.get(f"x-route-{name}", "").strip():
            headers[f"x-route-{name}"] = quote(value)
    if terms.session:
        own = headers.get("x-route-session", "").strip()
        if not f"{unquote(own)}{WITHIN}".startswith(terms.session + WITHIN):
            headers["x-route-session"] = quote(terms.session) + (own and WITHIN + own)
    if terms.private:
        headers["x-route-private"] = "true"
    if terms.local:
        headers["x-route-local"] = "true"
    return headers
