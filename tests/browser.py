"""Debian's Chromium, driven by Playwright."""

from tests.programs import require
from tests.world import KEY


def chromium_of(playwright):
    # Playwright turns its background traffic off; this keeps what is left on loopback.
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    return playwright.chromium.launch(
        executable_path=require("chromium"), args=[only_loopback, "--disable-gpu"]
    )


def new_link(proxy, key=KEY):
    reply = proxy.http.post("/dashboard/links", headers={"authorization": f"Bearer {key}"})
    return f"{proxy.url}/{reply.raise_for_status().json()['link']}"


def signed_in(page, proxy, key=KEY):
    page.goto(new_link(proxy, key))
    page.locator("#verdict h1").wait_for()
    return page
