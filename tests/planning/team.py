"""Team keys, made straight in the ledger."""

import subprocess

from msgspec.structs import replace

from router.booking.keys import TeamKey, create_key, find_key, save_key


def headers_of_new_key(world, name, **terms):
    with world.books() as books, books.writing():
        _, secret = create_key(books.ledger, TeamKey(name=name, **terms))
    return {"authorization": f"Bearer {secret}"}


def revoke(world, name):
    with world.books() as books, books.writing():
        save_key(books.ledger, replace(find_key(books.ledger, name), revoked_at=books.ledger.now))


def ledger_bytes(world):
    """Read by another process: closing the file in this one would drop SQLite's locks."""
    return subprocess.run(
        ["cat", *world.home.glob("ledger.sqlite3*")], capture_output=True, check=False
    ).stdout
