"""The rates in force, and taking a newer copy of litellm's table."""

import json
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlsplit
lazy from importlib.metadata import version

import msgspec
lazy import requests

from router.config.engines import EngineSettings
from router.config.home import make_home
from router.config.prices import IMPLAUSIBLE_DISCOUNT, PriceBook, bundled_table_file, updated_table_file
from router.config.settings import Settings
from router.errors import BadRequest, RouterError, SettingsError
from router.pricing.entries import Unpriced, table_tariff
from router.pricing.tariff import Tariff
from router.types import Micros

LATEST = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json"
MOST_BYTES = 50 * 10**6
DEAREST_RATE = 10**16
"""$10,000 a million tokens. Above it, the price was surely not written per token."""
_ORIGIN = "budget_router_origin"
"""An entry of our own in an updated table."""


class Listing(NamedTuple):
    engine: str | None
    model: str
    tariff: Tariff | None
    problem: str | None = None


class Origin(NamedTuple):
    source: str
    since: Micros
    """When it was installed or fetched. The table does not date itself."""
    updated: bool


class Update(NamedTuple):
    models: int
    new_models: int
    changes: list[tuple[Listing, Listing]]
    """Before and after, for each model in the settings whose price changed."""
    kept: list[str]
    """The models in the settings that the new table leaves out, and that keep their price."""


def priced_name(prices: PriceBook, name: str) -> str:
    """A model in litellm's naming."""
    for model in prices.full_names(name.strip().lower()) + prices.full_names(name.strip()):
        if prices.entry(model) or prices.is_stated(model):
            return model
    raise BadRequest(f"No price is known for {name[:80]!r}; check its name, or add it to `prices`.")


def listing(prices: PriceBook, model: str, engine: EngineSettings | None) -> Listing:
    name = engine.engine.name if engine else None
    try:
        return Listing(name, model, prices.tariff(model, engine))
    except SettingsError as error:
        return Listing(name, model, None, str(error))


def own_listings(settings: Settings, prices: PriceBook) -> list[Listing]:
    return [
        listing(prices, model, engine)
        for engine in settings.engines.values()
        for model in (engine.model, engine.economy_model)
        if model
    ]


def origin(prices: PriceBook) -> Origin:
    file = prices.table_file
    if file == bundled_table_file():
        return Origin(f"litellm {version('litellm')}", file.stat().st_mtime_ns // 1000, updated=False)
    source = prices.entry(f"own/{_ORIGIN}").get("source", str(file))
    return Origin(source, file.stat().st_mtime_ns // 1000, updated=True)


def update(settings: Settings, source: str, now: Micros) -> Update:
    """Models that the new table has dropped keep their last price, so that old logs still import."""
    is_address = source.lower().startswith(("http://", "https://"))
    url = urlsplit(source)
    # Without any password or token in it.
    shown = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}" if is_address else source
    fresh = _table(_download(source, shown) if is_address else _read(Path(source).expanduser()), shown)
    before = PriceBook(settings)
    try:
        known = msgspec.json.decode(before.table_file.read_bytes(), type=dict[str, Any])
    except msgspec.DecodeError:
        before = PriceBook(settings, bundled_table_file())
        known = msgspec.json.decode(before.table_file.read_bytes())
    stamp = {"litellm_provider": "own", "source": shown if is_address else str(Path(source).absolute())}
    with TemporaryDirectory(dir=make_home(settings.home)) as folder:
        draft, alone = Path(folder, "merged.json"), Path(folder, "alone.json")
        alone.write_bytes(msgspec.json.encode(fresh))
        old, listed = own_listings(settings, before), PriceBook(settings, alone)
        for model in (each.model for each in old if listed.entry(each.model)):
            # A model may be listed with or without its provider, and the old spelling must not win.
            known.pop(model, None)
        draft.write_bytes(msgspec.json.encode({**known, **fresh, _ORIGIN: stamp}))
        after = PriceBook(settings, draft)
        pairs = list(zip(old, own_listings(settings, after), strict=True))
        for was, becomes in pairs:
            if problem := _problem(was, becomes, after, now):
                raise BadRequest(
                    f"{shown} {problem}. The prices are unchanged; try another copy, or set `prices`."
                )
        kept = [was.model for was in old if before.entry(was.model) and not listed.entry(was.model)]
        draft.replace(updated_table_file(settings.home))
    changes = [(was, becomes) for was, becomes in pairs if was.tariff != becomes.tariff]
    return Update(
        len(fresh),
        len(fresh.keys() - known.keys() - {was.model for was in old}),
        changes,
        list(dict.fromkeys(kept)),
    )


def _problem(was: Listing, becomes: Listing, prices: PriceBook, now: Micros) -> str | None:
    entry = prices.entry(becomes.model)
    if was.tariff and not becomes.tariff:
        return f"has no usable price for {becomes.model}"
    if becomes.tariff and becomes.tariff != was.tariff and max(becomes.tariff.rates(now)) > DEAREST_RATE:
        return f"prices {becomes.model} above $10,000 a million tokens; its rates must be per token"
    if was.tariff and becomes.tariff:
        for name in ("input", "output"):
            before, after = (getattr(tariff.rates(now), name) for tariff in (was.tariff, becomes.tariff))
            # The cap would stop counting what the provider goes on charging.
            if after * IMPLAUSIBLE_DISCOUNT < before:
                return f"makes the {name} of {becomes.model} over {IMPLAUSIBLE_DISCOUNT} times cheaper"
    if not all(
        isinstance(entry.get(name) or 0, int | float) for name in ("max_input_tokens", "max_output_tokens")
    ):
        return f"gives {becomes.model} a size that is not a number"
    return None


def _table(data: bytes, shown: str) -> dict[str, Any]:
    if len(data) > MOST_BYTES:
        raise BadRequest(
            f"{shown} is larger than the limit of 50 MB; check that it is litellm's price table."
        )
    problem = "it prices no model"
    try:
        table = msgspec.json.decode(data.decode(json.detect_encoding(data)), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        table, problem = {}, str(error)
    table = {name: entry for name, entry in table.items() if isinstance(entry, dict)}
    for entry in table.values():
        with suppress(Unpriced):
            if entry.get("litellm_provider") and table_tariff(entry, shown):
                return table
    raise BadRequest(
        f"{shown} is not a price table ({problem}); "
        "give a copy of litellm's model_prices_and_context_window.json."
    )


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise BadRequest(f"{file} cannot be read ({error.strerror}); check the path.") from None


def _download(url: str, shown: str) -> bytes:
    data = bytearray()
    try:
        with requests.get(url, stream=True, timeout=(10, 30)) as reply:
            reply.raise_for_status()
            for chunk in reply.iter_content(2**16):
                data += chunk
                if len(data) > MOST_BYTES:
                    break
    except requests.RequestException as error:
        why = type(error).__name__ if error.response is None else f"status {error.response.status_code}"
        raise RouterError(
            f"{shown} could not be fetched ({why}); check the address, or give a file."
        ) from None
    return bytes(data)
