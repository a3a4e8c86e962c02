"""Calls for the reports' tests, and a plain sum of them to check against."""

import random
import time
from collections import Counter

from router.types import DAY, Call

SONNET = "anthropic/claude-sonnet-5-6"


def now():
    return time.time_ns() // 1000


def call(number, at, **fields):
    usual = {"engine": "PNC", "model": SONNET, "billing": "paid", "outcome": "ok"}
    usual |= {"list_cost": fields.get("cost", 0)}
    return Call(id=f"call_{number}", at=at, **usual | fields)


def scattered(count, end, days=40):
    chance = random.Random(count)
    return [
        call(
            number,
            end - chance.randrange(days * DAY),
            engine=chance.choice(("PNC", "PNX", "PNK")),
            mode=chance.choice((None, "balanced")),
            task_type=chance.choice((None, "coding", "chat")),
            session=chance.choice((None, f"s{chance.randrange(60)}")),
            project=chance.choice((None, "shop", "blog")),
            agent=chance.choice((None, "main", "explore")),
            key=chance.choice((None, "ann", "bob")),
            input_tokens=chance.randrange(10**5),
            output_tokens=chance.randrange(300),
            cost=chance.randrange(10 ** chance.randrange(1, 11)),
        )
        for number in range(count)
    ]


def add(world, calls):
    with world.books() as books, books.writing():
        for each in calls:
            books.ledger.calls.add(each)
    return calls


def cost_by(calls, name_of):
    costs = Counter()
    for each in calls:
        costs[name_of(each)] += each.cost
    return dict(costs)
