"""Budgets and quotas, from the settings file and the environment."""

from collections.abc import Callable, Mapping
from datetime import tzinfo
from zoneinfo import ZoneInfo, available_timezones

lazy from tzlocal import get_localzone

from router.budget.limits import MEASURES, Budget, Measure
from router.budget.windows import Calendar, Window, parse_window
from router.config.document import Value, normal, one_of, parse_flag, suggestion
from router.errors import SettingsError
from router.pricing.money import format_usd, parse_count, parse_usd
from router.types import LABELS, Label

# The names of budgets that do not come from the file.
ENVIRONMENT, ENVIRONMENT_TOKENS = "environment", "environment_tokens"
SESSION_CAP, KEY_BUDGET, WAVE_POOL, WAVE_SHARE = "session_cap", "own_key", "waves", "wave_share"
RESERVED = (ENVIRONMENT, ENVIRONMENT_TOKENS, SESSION_CAP, KEY_BUDGET, WAVE_POOL, WAVE_SHARE)

_LIMIT_KEYS = (*MEASURES, "window", "timezone")
_SCOPES: tuple[Label, ...] = ("session", "wave", "project")


def amount_parser(measure: Measure) -> Callable[[str], int]:
    return parse_usd if measure == "usd" else parse_count


def format_amount(measure: Measure, amount: int) -> str:
    return format_usd(amount) if measure == "usd" else f"{amount:,} {measure.replace('_', ' ')}"


def local_zone() -> tzinfo:
    return get_localzone()


def parse_zone(text: str) -> tzinfo:
    try:
        return ZoneInfo(text)
    except KeyError, ValueError, OSError:
        zones = {normal(name): name for name in available_timezones()}
    if normal(text) in zones:
        return ZoneInfo(zones[normal(text)])
    cities = [name for key, name in zones.items() if key.endswith("/" + normal(text))]
    hint = suggestion(text, cities or zones.values())
    raise ValueError(f"{text!r} is not a time zone; {hint if len(hint) < 80 else 'write it like Asia/Tokyo'}")


def zoned_window(text: str, zone: tzinfo | None = None) -> Window:
    """Finding the local zone is slow, so it is done only for a calendar window that names none."""
    window = parse_window(text, zone or ZoneInfo("UTC"))
    return Calendar(window.period, local_zone()) if isinstance(window, Calendar) and not zone else window


def _limit(value: Value, fields: Mapping[str, Value]) -> tuple[Measure, int, Window | None]:
    measures = [measure for measure in MEASURES if fields[measure]]
    if len(measures) != 1:
        value.fail(
            f"give exactly one limit, out of {', '.join(MEASURES)}; for example {{usd: 50, window: 7d}}"
        )
    zone = fields["timezone"].get(parse_zone, None)
    window = fields["window"].get(
        lambda text: None if normal(text) == "none" else zoned_window(text, zone), None
    )
    return measures[0], fields[measures[0]].require(amount_parser(measures[0])), window


def read_budget(name: str, value: Value) -> Budget:
    if name in RESERVED:
        value.fail("this name is taken by a built-in budget; choose another")
    if value.is_scalar:
        value.fail("say what is limited; for example {usd: 50, window: 7d}, or null to remove it")
    fields = value.fields((*_LIMIT_KEYS, "per", "limits", "enforcement", "steer", "pace"))
    measure, limit, window = _limit(value, fields)
    if fields["limits"] and not fields["per"]:
        fields["limits"].fail("limits for named ones need `per`, such as `per: project`")
    pace = fields["pace"].get(parse_flag, False)
    if pace and not window:
        fields["pace"].fail("pacing spreads a budget over its window, so give it a `window`")
    return Budget(
        name=name,
        measure=measure,
        limit=limit,
        window=window,
        per=fields["per"].get(one_of(LABELS), None),
        named_limits={
            label: own.require(amount_parser(measure)) for label, own in fields["limits"].named(str).items()
        },
        hard=fields["enforcement"].get(one_of(("hard", "soft")), "hard") == "hard",
        steer=fields["steer"].get(parse_flag, True),
        pace=pace,
    )


def read_quota(engine: str, value: Value) -> Budget:
    measure, limit, window = _limit(value, value.fields(_LIMIT_KEYS))
    if window is None:
        value.fail("a quota needs a `window`, such as 1m or day")
    return Budget(name=engine, measure=measure, limit=limit, window=window, steer=False)


def from_environment[T](environ: Mapping[str, str], name: str, parse: Callable[[str], T]) -> T | None:
    text = environ.get(name, "").strip()
    try:
        return parse(text) if text else None
    except ValueError as error:
        raise SettingsError(f"{name}: {error}") from None


def environment_budgets(environ: Mapping[str, str]) -> list[Budget]:
    per = from_environment(environ, "COST_BUDGET_SCOPE", one_of(_SCOPES))
    lifted = from_environment(environ, "COST_BUDGET_OVERRIDE", parse_flag)
    kinds: tuple[tuple[str, Measure], ...] = ((ENVIRONMENT, "usd"), (ENVIRONMENT_TOKENS, "tokens"))
    return [
        Budget(
            name=name,
            measure=measure,
            limit=limit,
            per=per,
            hard=not lifted,
            steer=False,
            source="environment",
        )
        for name, measure in kinds
        if (limit := from_environment(environ, f"COST_BUDGET_{measure.upper()}", amount_parser(measure)))
        is not None
    ]
