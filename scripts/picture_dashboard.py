"""Draws docs/dashboard.png from a month of made-up calls. Run it as `-m scripts.picture_dashboard`."""

import os
import random
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from router.booking.rows import priced
from router.config.prices import PriceBook
from router.types import DAY, HOUR, MINUTE, Call, Usage
from tests.browser import chromium_of, signed_in
from tests.simulated import Anthropic, Gemini, Ollama, OpenAI
from tests.world import World

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"
WORK = [  # engine, task, agent, weight
    ("PNC", "architecture", "planner", 5),
    ("PNK", "coding", "implementer", 7),
    ("PNX", "review", "reviewer", 4),
    ("PNG", "research", "researcher", 9),
    ("PNO", "classification", "triage", 12),
]
PROJECTS = ["storefront"] * 5 + ["billing-api"] * 3 + ["docs-site"] * 2 + ["data-pipeline", "mobile"]
SESSIONS = ["checkout-redesign"] * 3 + ["nightly-refactor"] * 2 + ["flaky-tests", "search-v2", "upgrade"]


@contextmanager
def simulated_world():
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("ROUTER_COMMAND", "route")
        patch.setenv("ROUTER_CONFIG", "")
        providers = Anthropic(), Anthropic("sk-ant-second"), OpenAI(), Gemini(), Ollama()
        yield World(Path(home), list(map(stack.enter_context, providers)), patch, stack)


def book_a_month(world):
    dice = random.Random(3)
    with world.books() as books:
        prices = PriceBook(books.settings)
        for day in range(29, -1, -1):
            with books.writing():
                for _ in range(dice.randint(25, 60) if day % 7 in (2, 3) else dice.randint(90, 170)):
                    ago = day * DAY + dice.randrange(MINUTE, 9 * HOUR)
                    books.record(_call(dice, books.settings, prices, books.ledger.now - ago))


def _call(dice, settings, prices, at):
    ((name, task, agent, _),) = dice.choices(WORK, [work[-1] for work in WORK])
    engine = settings.engines[name]
    call = Call(
        id=os.urandom(8).hex(),
        at=at,
        engine=name,
        model=engine.model,
        billing=engine.engine.billing,
        outcome="ok",
        task_type=task,
        reason=f"{name} is the best for {task}, and the budget allows it.",
        project=dice.choice(PROJECTS),
        session=dice.choice(SESSIONS),
        agent=agent,
    )
    cached = dice.randint(20_000, 150_000) if call.billing == "paid" and name != "PNX" else 0
    usage = Usage(input=dice.randint(2000, 40_000), output=dice.randint(200, 4000), cache_read=cached)
    return priced(call, [(usage, prices.tariff(engine.model, engine))])


def main():
    with simulated_world() as world, sync_playwright() as playwright:
        book_a_month(world)
        page = chromium_of(playwright).new_page(viewport={"width": 1200, "height": 1080})
        signed_in(page, world.serve())
        page.get_by_role("button", name="30 days").click()
        page.locator(".column").nth(29).wait_for()
        page.mouse.move(0, 0)
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
