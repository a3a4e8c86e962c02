"""What the tests of teams share."""

import os
import threading

from tests.simulated import Reply, Tokens
from tests.world import eventually

PRICE = {"input": 1, "output": 10}
"""A reply of 10 and 999 tokens then costs one cent."""
CENT = Tokens(input=10, output=999)


def small_world(world, usd=1, **budget):
    """One paid engine, whose calls cost a cent each, and one free."""
    world.claude.default = Reply(tokens=CENT)
    # In the client's format, so that no node spends seconds on importing litellm.
    free = world.engines["PNK"] | {"free": True, "like": "PNO"}
    return world.configure(
        only=["PNC", "FREE"],
        engines={"PNC": {"price": PRICE, "economy_model": None}, "FREE": free},
        budgets={"spend": {"usd": usd, "window": "7d", **budget}},
    )


def billed(provider):
    """In nano-dollars, by the provider's own count."""
    return sum(1000 * (t.input * PRICE["input"] + t.output * PRICE["output"]) for _, t in provider.billed)


def new_key(world, name, *options):
    """The headers that carry it."""
    return {"authorization": "Bearer " + world.json("keys", "create", name, *options)["key"]}


def gate(world):
    """The next paid call stays in flight until this is set."""
    event = threading.Event()
    world.claude.script(Reply(tokens=CENT, gate=event))
    return event


def open_holds(world):
    return world.json("ledger")["holds"]


def until_one_is_held(world):
    def is_held():
        assert open_holds(world) == 1

    eventually(is_held)


def other_machine(world, name, *, clock_ahead=0, lease=60):
    """For `world.spawn`: a node with a name and a clock of its own. Both numbers are seconds."""
    folder = world.home / name
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        f"""
import time
true_time, true_time_ns = time.time, time.time_ns
time.time = lambda: true_time() + {clock_ahead}
time.time_ns = lambda: true_time_ns() + {clock_ahead} * 10**9

import router.store.holds
router.store.holds.LEASE = {lease} * 10**6
import router.booking.owners
router.booking.owners._machine = lambda: {name!r}
"""
    )
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}
