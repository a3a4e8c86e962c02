"""Which price applies to a model: the engine's own, the settings', or the table's."""

from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from router.config.engines import EngineSettings, Price
from router.config.settings import Settings
from router.errors import SettingsError
from router.pricing.entries import Entry, Unpriced, stated_tariff, table_tariff
from router.pricing.tariff import FREE, Tariff

Table = dict[str, msgspec.Raw]
IMPLAUSIBLE_DISCOUNT = 300


def bundled_table_file() -> Path:
    """Found without importing litellm, which takes seconds."""
    spec = find_spec("litellm")
    if spec is None or spec.origin is None:
        raise SettingsError("litellm is not installed; install budget-router again")
    return Path(spec.origin).with_name("model_prices_and_context_window_backup.json")


def updated_table_file(home: Path) -> Path:
    return home / "prices.json"


class PriceBook:
    def __init__(self, settings: Settings, table_file: Path | None = None) -> None:
        self._settings = settings
        updated = updated_table_file(settings.home)
        self.table_file = table_file or (updated if updated.exists() else bundled_table_file())
        self._tariffs: dict[tuple[str | None, str], Tariff] = {}
        self._entries: dict[str, Entry] = {}
        self._loaded: Table | None = None

    def unload(self) -> None:
        """The table takes 7 MB, of which a proxy needs a few entries. It is read again for any other."""
        self._loaded = None

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self._table())

    def _table(self) -> Table:
        try:
            self._loaded = table = self._loaded or msgspec.json.decode(
                self.table_file.read_bytes(), type=Table
            )
            return table
        except (OSError, msgspec.DecodeError) as error:
            raise SettingsError(
                f"{self.table_file}: not a price table ({error}); delete it to go back to the bundled one"
            ) from None

    def _listed(self, name: str) -> Entry:
        if name in self._names and name not in self._entries:
            entry = msgspec.json.decode(self._table().get(name, b"{}"))
            self._entries[name] = entry if isinstance(entry, dict) else {}
        return self._entries.get(name, {})

    def entry(self, model: str) -> Entry:
        """Empty for a model that the table does not know."""
        provider, _, bare = model.partition("/")
        entry = self._listed(model) or self._listed(bare)
        return entry if model in self._names or entry.get("litellm_provider") == provider else {}

    def full_names(self, name: str) -> list[str]:
        """What a model's name, as a client sends it, may be in litellm's naming. The likeliest come first."""
        providers = [engine.engine.provider for engine in self._settings.engines.values()]
        listed = [provider] if (provider := self._listed(name).get("litellm_provider")) else []
        names = [f"{provider}/{name}" for provider in (*providers, "gemini", *listed)]
        return list(dict.fromkeys([name, *names] if "/" in name else names))

    def is_stated(self, model: str) -> bool:
        return any(name.lower() in self._settings.prices for name in (model, model.partition("/")[2]))

    def tariff(self, model: str, engine: EngineSettings | None = None) -> Tariff:
        key = (engine.engine.name if engine else None, model)
        if key not in self._tariffs:
            self._tariffs[key] = self._find(model, engine)
        return self._tariffs[key]

    def _stated(self, model: str, price: Price, setting: str) -> Tariff:
        listed = self.entry(model).get("output_cost_per_token")
        if isinstance(listed, float) and 0 < price["output"] * IMPLAUSIBLE_DISCOUNT < listed * 10**6:
            raise SettingsError(
                f"{self._settings.file}: {setting}: prices are USD per million tokens, and this looks per "
                f"thousand, since {model} lists at {listed * 10**6:g} for output; multiply by 1,000"
            )
        return stated_tariff(price, model.partition("/")[0], setting)

    def _find(self, model: str, engine: EngineSettings | None) -> Tariff:
        bare = model.partition("/")[2]
        if engine and engine.engine.billing == "free":
            return FREE
        if engine and engine.price and model == engine.model:
            return self._stated(model, engine.price, f"engines.{engine.engine.name}.price")
        for name in (model, bare):
            if price := self._settings.prices.get(name.lower()):
                return self._stated(model, price, f"prices.{name}")
        entry = self.entry(model)
        try:
            if not entry:
                raise Unpriced("the price table does not list it")
            tariff = table_tariff(entry, "litellm's table")
        except Unpriced as error:
            setting = (
                f"engines.{engine.engine.name}.price"
                if engine and model == engine.model
                else f"prices.{bare}"
            )
            raise SettingsError(
                f"{self._settings.file}: {model} has no price: {error}. Set {setting} to "
                "{input: ..., output: ...} in USD per million tokens, or mark its engine `free: true`"
            ) from None
        region, _, host = (urlsplit((engine and engine.engine.api_base) or "").hostname or "").partition(".")
        uplift = (
            entry.get(f"regional_processing_uplift_multiplier_{region}") if host == "api.openai.com" else None
        )
        return replace(tariff, surcharge=Fraction(str(uplift))) if uplift else tariff
