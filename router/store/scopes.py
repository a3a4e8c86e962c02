"""A scope names a set of calls that some limit counts."""

from router.types import Call, Label

BILLED = "billed"
"""Every call that is not free. A subscription's calls add tokens to it, but no dollars."""


def labelled(label: Label, value: str | None) -> str:
    """The billed calls with this label, or those with none."""
    return f"{label}={value or ''}"


def engine(name: str) -> str:
    return f"engine={name}"


def caller(key: str) -> str:
    """Every call made with this key, free or not."""
    return f"caller={key}"


def scopes_of(call: Call) -> list[str]:
    scopes = [engine(call.engine)]
    if call.key:
        scopes.append(caller(call.key))
    if call.billing != "free":
        scopes += (
            BILLED,
            labelled("session", call.session),
            labelled("wave", call.wave),
            labelled("project", call.project),
            labelled("agent", call.agent),
            labelled("key", call.key),
        )
    return scopes


def condition(scope: str) -> tuple[str, tuple[str, ...]]:
    """The same set, as SQL over `calls` with its parameters."""
    kind, _, value = scope.partition("=")
    if scope == BILLED:
        return "billing <> 'free'", ()
    if kind in ("engine", "caller"):
        return f"{'key' if kind == 'caller' else kind} = ?", (value,)
    if value:
        return f"billing <> 'free' AND {kind} = ?", (value,)
    return f"billing <> 'free' AND {kind} IS NULL", ()
