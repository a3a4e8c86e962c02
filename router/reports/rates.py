"""The rates behind each call of a block, for the advice's estimates. They are floats, and book nothing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from router.config.prices import PriceBook
from router.config.settings import Settings
from router.errors import SettingsError
from router.pricing.tariff import EXPENSIVE, NANO, Tariff
from router.store.blocks import Block
from router.types import Micros

Floats = NDArray[np.float64]


class CallRates(NamedTuple):
    """Nano-dollars a token, for each call. Zero where no price is known."""

    input: Floats
    output: Floats
    cache_read: Floats
    cache_write: Floats


class RateCard:
    COLUMNS = ("engine", "model")

    def __init__(self, settings: Settings, now: Micros) -> None:
        self._settings, self._prices, self._now = settings, PriceBook(settings), now
        self._tariffs: dict[tuple[str, str], Tariff | None] = {}
        self._economy = {
            name: (name, engine.economy_model)
            for name, engine in settings.engines.items()
            if engine.economy_model and engine.engine.billing == "paid"
        }

    def economy_for(self, engine: str, model: str) -> tuple[str, str] | None:
        """For an expensive model: its engine's economy model, or else one from the same provider."""
        tariff, provider = self._tariff(engine, model), model.partition("/")[0]
        if tariff is None or tariff.list_price(self._now) <= EXPENSIVE:
            return None
        akin = (each for each in self._economy.values() if each[1].startswith(f"{provider}/"))
        economy = self._economy.get(engine) or next(akin, None)
        return economy if economy and self._tariff(*economy) else None

    def of(self, block: Block, *, economy: bool = False) -> CallRates:
        engines, models = block.names("engine"), block.names("model")
        pairs = block.numbers("engine") * len(models) + block.numbers("model")
        table = np.zeros((4, len(engines) * len(models)))
        for pair in np.flatnonzero(np.bincount(pairs)).tolist():
            called = str(engines[pair // len(models)]), str(models[pair % len(models)])
            priced = self.economy_for(*called) if economy else called
            if priced and (tariff := self._tariff(*priced)):
                table[:, pair] = [rate / NANO for rate in tariff.rates(self._now)[:4]]
        return CallRates(*(row[pairs] for row in table))

    def _tariff(self, engine: str, model: str) -> Tariff | None:
        if (engine, model) not in self._tariffs:
            try:
                self._tariffs[engine, model] = self._prices.tariff(model, self._settings.engines.get(engine))
            except SettingsError:
                self._tariffs[engine, model] = None
        return self._tariffs[engine, model]
