"""What the ledger keeps about a budget: the owner's changes to it, and the alerts that it has raised."""

from msgspec import Struct

from router.types import Labels, Micros, Nanos

MODE_FLOOR, WAVE_PLAN = "mode", "waves"


class Override(Struct, frozen=True):
    amount: int
    until: Micros | None


class Change(Struct, frozen=True, kw_only=True):
    """A limit from `set`. It stands for as long as the settings say what they said then."""

    limit: int | None
    """None is unlimited."""
    measure: str
    replaces: int | None
    at: Micros


class Control(Struct, frozen=True, kw_only=True, omit_defaults=True):
    change: Change | None = None
    reset_at: Micros = 0
    overrides: tuple[Override, ...] = ()


class Mark(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a bucket stood when it last crossed anything."""

    limit: int | None = None
    reset_at: Micros = 0
    step: int = 0
    levels: tuple[str, ...] = ()
    """The alerts that were sent and have not re-armed."""
    refused_at: float | None = None
    """How full it was when it first refused a call."""


class SessionCap(Struct, frozen=True):
    limit: Nanos
    then_free: bool


UNTOUCHED, UNMARKED = Control(), Mark()


def control_name(budget: str, label: str | None = None) -> str:
    return f"control/{budget}" if label is None else f"control/{budget}/{label}"


def mark_name(bucket: str) -> str:
    return f"mark/{bucket}"


def session_cap_name(labels: Labels) -> str:
    # With the key in its name, nobody can cap another's session by guessing its label.
    return f"cap/{labels.session}\n{labels.key or ''}"


def account_name(engine: str) -> str:
    return f"account/{engine}"


def plan_name(labels: Labels) -> str:
    return f"plan/{labels.key or ''}"
