"""Routes AI calls by task and budget, and never passes a hard cap. Start with `Router`."""

# Lazy, since every command and hook runs this file.
lazy from router.api import Router
lazy from router.api.results import Call, Completion, Decision, Report, Status
lazy from router.api.streams import AsyncStream, Stream
lazy from router.errors import (
    BadRequest,
    BudgetRefusal,
    Busy,
    ConfirmationNeeded,
    EngineFailure,
    LedgerError,
    NoEngine,
    RouterError,
    SettingsError,
)

__all__ = [
    "AsyncStream",
    "BadRequest",
    "BudgetRefusal",
    "Busy",
    "Call",
    "Completion",
    "ConfirmationNeeded",
    "Decision",
    "EngineFailure",
    "LedgerError",
    "NoEngine",
    "Report",
    "Router",
    "RouterError",
    "SettingsError",
    "Status",
    "Stream",
]
