"""A scope names a set of calls that some limit counts."""

from router.types import Call, Label

BILLED = "billed"
"""Every call that is not free. A subscription's calls add tokens to it, but no dollars."""


def labelled(label: Label, value: str | None, key: str | None = None) -> str:
    """The billed calls with this label, or those with none. With a key, only that key's."""
    return f"{label}={value or ''}\n{key}" if key else f"{label}={value or ''}"


def engine(name: str, key: str | None = None) -> str:
    return f"engine={name}\n{key}" if key else f"engine={name}"


def caller(key: str) -> str:
    """Every call made with this key, free or not."""
    return f"caller={key}"


def scopes_of(call: Call) -> list[str]:
    scopes = [engine(call.engine)]
    if call.key:
        scopes += (caller(call.key), engine(call.engine, call.key))
        if call.billing != "free":
            scopes.append(labelled("session", call.session, call.key))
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
    whole, _, key = scope.partition("\n")
    if key:
        where, values = condition(whole)
        return f"{where} AND key = ?", (*values, key)
    kind, _, value = scope.partition("=")
    if scope == BILLED:
        return "billing <> 'free'", ()
    if kind in ("engine", "caller"):
        return f"{'key' if kind == 'caller' else kind} = ?", (value,)
    if value:
        return f"billing <> 'free' AND {kind} = ?", (value,)
    return f"billing <> 'free' AND {kind} IS NULL", ()
