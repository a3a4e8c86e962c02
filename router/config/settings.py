"""Finding and reading the settings."""

import os
import shlex
from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path

from msgspec import Struct

from router.budget.limits import Budget
from router.budget.windows import parse_duration
from router.config.budgets import environment_budgets, from_environment, read_budget
from router.config.document import Value, normal, one_of, parse_flag, read_document, suggestion
from router.config.engines import EngineSettings, Price, read_engine, read_price
from router.config.home import home_folder, known_proxy_key, shipped
from router.errors import SettingsError
from router.pricing.money import parse_count, parse_number
from router.types import HOUR, MODES, Micros, Mode

FILE_NAME = "engines.yaml"
_SECTIONS = ("engines", "budgets", "modes", "alerts", "prices", "ledger", "cache", "ratios")
_ALERT_KEYS = ("thresholds", "warning", "webhook", "webhook_events", "apprise", "command")
_LEVELS = ("info", "warn", "critical")
_EVENTS = (*_LEVELS, "cost_alert", "mode_change", "engine_down")


class AlertSettings(Struct, frozen=True, kw_only=True):
    thresholds: Mapping[str, float]
    warning: float
    webhook: str | None
    webhook_events: tuple[str, ...]
    apprise: tuple[str, ...]
    command: tuple[str, ...]


class CacheSettings(Struct, frozen=True, kw_only=True):
    lifetime: Micros
    max_bytes: int
    from_mode: Mode


class Settings(Struct, frozen=True, kw_only=True):
    file: Path
    edited_at: Micros
    home: Path
    engines: Mapping[str, EngineSettings]
    budgets: tuple[Budget, ...]
    mode_thresholds: tuple[float, ...]
    """Where `balanced`, `free_first` and `free_only` start."""
    alerts: AlertSettings
    prices: Mapping[str, Price]
    ledger_url: str | None
    cache: CacheSettings | None
    ratios: Mapping[str, Decimal]
    """Output tokens per input token, by kind of agent, where the user has changed the usual ones."""

    def engine(self, name: str) -> EngineSettings:
        for known, settings in self.engines.items():
            if known.lower() == name.strip().lower():
                return settings
        raise SettingsError(f"There is no engine {name[:80]!r}; {suggestion(name, self.engines)}")


def settings_file(config: Path | None, environ: Mapping[str, str]) -> Path:
    """Never the working directory: a cloned repository could point the user's keys at a stranger."""
    if chosen := config or environ.get("ROUTER_CONFIG"):
        return Path(chosen).expanduser().absolute()
    own = home_folder(environ) / FILE_NAME
    return own if own.exists() else shipped(FILE_NAME)


def load_settings(config: Path | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    file, home = settings_file(config, environ), home_folder(environ)
    usual = read_document(shipped(FILE_NAME)).fields(_SECTIONS)
    own = usual if file == shipped(FILE_NAME) else read_document(file).fields(_SECTIONS)
    engines = own["engines"] if own["engines"].written else usual["engines"]
    if not engines.named():
        engines.fail("list at least one engine, or remove `engines` to use the shipped ones")
    key = known_proxy_key(home, environ)
    return Settings(
        file=file,
        edited_at=file.stat().st_mtime_ns // 1000,
        home=home,
        engines={
            name: read_engine(name, value, environ, key) for name, value in engines.named().items() if value
        },
        budgets=(*_budgets(usual["budgets"], own["budgets"]), *environment_budgets(environ)),
        mode_thresholds=_mode_thresholds(usual["modes"], own["modes"]),
        alerts=_alerts(usual["alerts"], own["alerts"], environ),
        prices={model.lower(): read_price(price) for model, price in own["prices"].named().items()},
        ledger_url=own["ledger"].get(_ledger_url, None),
        cache=_cache(own["cache"]),
        ratios={
            normal(kind): ratio.require(parse_number) for kind, ratio in own["ratios"].named(normal).items()
        },
    )


def _budgets(usual: Value, own: Value) -> list[Budget]:
    joined = {name.lower(): value for section in (usual, own) for name, value in section.named().items()}
    for name, value in joined.items():
        if value.is_blank:
            value.fail(f"this is empty; indent its limit under it, or write `{name}: null` to remove it")
        if not value and name not in usual.named() and get_close_matches(name, usual.named(), cutoff=0.8):
            value.fail(f"there is no such budget to remove; {suggestion(name, usual.named())}")
    return [read_budget(name, value) for name, value in joined.items() if value]


def _percent(text: str) -> float:
    percent = parse_number(text.strip().removesuffix("%"), "70 or 70%")
    if 0 < percent < 1 and "%" not in text:
        raise ValueError(
            f"this is a percentage; write {(percent * 100).normalize():f}, or {percent}% if so little"
        )
    return float(percent)


def _mode_thresholds(usual: Value, own: Value) -> tuple[float, ...]:
    defaults, chosen = usual.fields(MODES[1:]), own.fields(MODES[1:])
    thresholds = tuple((chosen[mode] or defaults[mode]).require(_percent) for mode in MODES[1:])
    if list(thresholds) != sorted(thresholds) or thresholds[-1] > 100:
        listed = ", ".join(f"{mode} {percent:g}" for mode, percent in zip(MODES[1:], thresholds, strict=True))
        own.fail(f"these must rise in this order, up to 100 at most, but are {listed}")
    return thresholds


def _webhook(text: str) -> str:
    if not text.strip().lower().startswith(("http://", "https://")):
        raise ValueError("a webhook's address starts with https:// or http://")
    return text.strip()


def _event_names(text: str) -> tuple[str, ...]:
    words = text.translate(str.maketrans(",;[]\"'", "      ")).split()
    return tuple(one_of(_EVENTS)("warn" if word.lower() == "warning" else word) for word in words)


def _alerts(usual: Value, own: Value, environ: Mapping[str, str]) -> AlertSettings:
    defaults, fields = usual.fields(_ALERT_KEYS), own.fields(_ALERT_KEYS)
    levels = defaults["thresholds"].fields(_LEVELS)
    levels |= {level: value for level, value in fields["thresholds"].fields(_LEVELS).items() if value.written}
    command = fields["command"]
    return AlertSettings(
        thresholds={level: value.require(_percent) for level, value in levels.items() if value},
        warning=(fields["warning"] or defaults["warning"]).require(_percent),
        webhook=from_environment(environ, "COST_ALERT_WEBHOOK_URL", _webhook)
        or fields["webhook"].get(_webhook, None),
        webhook_events=from_environment(environ, "COST_ALERT_WEBHOOK_EVENTS", _event_names)
        or fields["webhook_events"].words(one_of(_EVENTS)),
        apprise=tuple(url.require(str.strip) for url in fields["apprise"].items()),
        command=tuple(
            command.require(shlex.split) if command.is_scalar else (w.require(str) for w in command.items())
        ),
    )


def _ledger_url(text: str) -> str:
    if not text.strip().lower().startswith(("postgresql://", "postgres://")):
        raise ValueError("write it like postgresql://user@host/db, or leave it out for SQLite in ROUTER_HOME")
    scheme, _, rest = text.strip().partition("://")
    return f"{scheme.lower()}://{rest}"


def _cache(value: Value) -> CacheSettings | None:
    if not value or (value.is_scalar and not value.require(parse_flag)):
        return None
    fields = (Value(None, Path()) if value.is_scalar else value).fields(("lifetime", "max_mb", "from_mode"))
    return CacheSettings(
        lifetime=fields["lifetime"].get(parse_duration, HOUR),
        max_bytes=fields["max_mb"].get(parse_count, 100) * 10**6,
        from_mode=fields["from_mode"].get(one_of(MODES), MODES[0]),
    )
