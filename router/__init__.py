"""Routes AI calls by task and budget, and never passes a hard cap. Start with `Router`."""

# Every command and hook runs this file, so it imports nothing until a name is used, not even `typing`.
TYPE_CHECKING = False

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

if TYPE_CHECKING:
    from router.api import Router
    from router.api.results import Call, Completion, Decision, Report, Status
    from router.api.streams import AsyncStream, Stream
    from router.errors import (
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
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'router' has no attribute {name!r}")
        from importlib import import_module

        modules = map(import_module, ("router.errors", "router.api.results", "router.api"))
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__():
        return __all__
