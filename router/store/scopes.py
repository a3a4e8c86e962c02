"""A scope names a set of calls that some limit counts."""

import re

from router.types import Call, Label

BILLED = "billed"
"""Every call that is not free. A subscription's calls add tokens to it, but no dollars."""

_NESTING = re.compile(r"(?<=.)(?=::)")


def labelled(label: Label, value: str | None, key: str | None = None) -> str:
    """The billed calls with this label, or those with none. With a key, only that key's."""
    return f"{label}={value or ''}\n{key}" if key else f"{label}={value or ''}"


def engine(name: str, key: str | None = None) -> str:
    return f"engine={name}\n{key}" if key else f"engine={name}"


def caller(key: str) -> str:
    """Every call made with this key, free or not."""
    return f"caller={key}"


def lineage(session: str | None) -> list[str | None]:
    """The session `a::b` counts towards the session `a` as well."""
    if session and "::" in session:
        return [*(session[: found.start()] for found in _NESTING.finditer(session)), session]
    return [session]


def scopes_of(call: Call) -> list[str]:
    scopes = [caller(call.key)] if call.key else []
    for key in (None, call.key) if call.key else (None,):
        if call.outcome != "cached":
            scopes.append(engine(call.engine, key))
        if call.billing != "free":
            scopes += [labelled("session", session, key) for session in lineage(call.session)]
    if call.billing != "free":
        scopes += (
            BILLED,
            labelled("wave", call.wave),
            labelled("project", call.project),
            labelled("agent", call.agent),
            labelled("key", call.key),
        )
    return scopes


def rows_of(scope: str) -> tuple[str, tuple[str, ...]]:
    """The same set, as SQL from the table's name to the end of a WHERE clause, with its parameters."""
    whole, _, key = scope.partition("\n")
    kind, _, value = whole.partition("=")
    if kind == "session" and value:
        return _rows_of_session(value, key)
    if whole == BILLED:
        where = "billing <> 'free'"
    elif kind == "caller":
        where = "key = ?"
    elif kind == "engine":
        where = "engine = ? AND outcome <> 'cached'"
    else:
        where = f"billing <> 'free' AND {kind} {'= ?' if value else 'IS NULL'}"
    return f"calls WHERE {where}{' AND key = ?' if key else ''}", tuple(filter(None, (value, key)))


def _rows_of_session(session: str, key: str) -> tuple[str, tuple[str, ...]]:
    # The LIMIT and the || leave the planner no index but the sessions'. Any other means a long scan.
    sql = f"""(
        SELECT * FROM calls WHERE session = ? UNION ALL
        SELECT * FROM (SELECT * FROM calls WHERE session >= ? AND session < ? LIMIT {2**62}) AS nested
    ) AS family WHERE billing <> 'free'"""
    values = session, f"{session}::", f"{session}:;"
    return (f"{sql} AND key || '' = ?", (*values, key)) if key else (sql, values)
