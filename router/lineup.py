"""The roster as it stands: the settings, with what Ollama really has, kept current while a proxy runs."""

import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from router.config.engines import OLLAMA, EngineSettings
from router.config.home import home_folder
from router.config.matrix import FILE_NAME as MATRIX_FILE_NAME
from router.config.prices import PriceBook, updated_table_file
from router.config.settings import load_settings, settings_file
from router.decide.roster import Roster, described
from router.errors import SettingsError
from router.types import Offer
lazy from router.engines.ollama import survey

SURVEY_WHEN_READY, SURVEY_WHEN_MISSING = 15.0, 2.0
"""Seconds between looks at an Ollama."""

log = logging.getLogger("router.settings")


class Lineup:
    """Making it and refreshing it both block, on files and on Ollama."""

    def __init__(self, config: Path | None = None, environ: Mapping[str, str] = os.environ) -> None:
        self._config, self._environ = config, dict(environ)
        self._found: dict[str, tuple[Offer, ...]] = {}
        self._surveyed_at = 0.0
        self._stamps: list[object] = []
        self.roster = self._load()

    def refresh(self) -> None:
        self.roster.prices.unload()
        if self._stamps != self._file_stamps(self.roster.settings.home):
            try:
                self.roster = self._load()
            except SettingsError as error:
                log.error("The earlier settings stay in force. %s", error)
            else:
                log.warning("The settings were read again from %s", self.roster.settings.file)
            return
        lacking = any(offer.engine.missing or offer.engine.note for offer, *_ in self._found.values())
        if time.monotonic() - self._surveyed_at >= (SURVEY_WHEN_MISSING if lacking else SURVEY_WHEN_READY):
            settings, prices = self.roster.settings, self.roster.prices
            found = self._survey(settings.engines, prices, self._found)
            if found != self._found:
                self._found, self.roster = found, Roster(settings, prices, found)

    def _load(self) -> Roster:
        self._stamps = self._file_stamps(home_folder(self._environ))
        settings = load_settings(self._config, self._environ)
        prices = PriceBook(settings)
        found = self._survey(settings.engines, prices, {})
        roster = Roster(settings, prices, found)
        self._found = found
        return roster

    def _file_stamps(self, home: Path) -> list[object]:
        file = settings_file(self._config, self._environ)
        stamps: list[object] = []
        for path in (file, file.with_name(MATRIX_FILE_NAME), updated_table_file(home)):
            try:
                status = path.stat()
                stamps.append((path, status.st_mtime_ns, status.st_size))
            except OSError:
                stamps.append(None)
        return stamps

    def _survey(
        self,
        engines: Mapping[str, EngineSettings],
        prices: PriceBook,
        earlier: Mapping[str, tuple[Offer, ...]],
    ) -> dict[str, tuple[Offer, ...]]:
        self._surveyed_at = time.monotonic()
        found = {}
        for name, engine in engines.items():
            if engine.engine.provider == OLLAMA:
                offer, others, pullable = survey(
                    described(engine, engine.model, prices), context=engine.context
                )
                if engine.abilities is not None:
                    offer = replace(offer, abilities=engine.abilities)
                # A busy Ollama can be slow to list its models. If it is really gone, the next call finds out.
                unreachable = offer.engine.missing and not pullable
                found[name] = earlier[name] if unreachable and name in earlier else (offer, *others)
        return found
