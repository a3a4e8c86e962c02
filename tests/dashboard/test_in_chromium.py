import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser import chromium_of, signed_in
from tests.world import KEY

expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield chromium_of(playwright)


@pytest.fixture
def page(browser, proxy):
    """A test fails if the page throws, breaks its own policy or asks for anything from elsewhere."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(proxy.url) or faults.append(sent.url))
        yield page
    assert not faults


def test_a_budgets_name_is_shown_as_words(world, page, proxy):
    key = world.json("keys", "create", "alice", "--budget", 20)["key"]
    expect(signed_in(page, proxy, key).locator(".gauge h2").last).to_have_text("own key")


def test_the_empty_state_gives_way_to_live_figures(world, proxy, page):
    signed_in(page, proxy)
    expect(page.locator("#welcome")).to_contain_text("route exec -- claude")
    expect(page.locator("#verdict h1")).to_have_text("On track")
    reason = proxy.chat(model="PNX", headers={"x-route-project": "shop"}).headers["x-route-reason"]
    world.spend(40, project="shop")
    expect(page.locator("#welcome")).to_be_hidden()
    expect(page.locator("#calls")).to_contain_text(reason)
    expect(page.locator(".modes [aria-current]")).to_contain_text("Free first")
    expect(page.locator("#verdict")).to_contain_text("At this rate, routing moves to free only in")
    expect(page.locator(".gauge").first).to_contain_text("$40.00 of $50.00")
    expect(page.locator(".gauge").first.locator(".tick")).to_have_text(["50", "70", "90"])
    expect(page.locator("#alerts")).to_contain_text("80% used")
    expect(page.locator("#engines")).to_contain_text("0 of 500 requests")
    expect(page.locator("#figures")).to_contain_text("$40.00")
    expect(page.locator("#tops")).to_contain_text("shop")
    expect(page.locator("#advice")).to_contain_text(world.json("advise")["note"].replace("`", ""))
    page.get_by_role("button", name="30 days").click()
    expect(page.locator(".column")).to_have_count(30)


def test_labels_stay_text_and_long_ones_fit_a_phone(world, proxy, page):
    world.spend(1, project=MARKUP, session="s" * 200, agent=MARKUP, reason=MARKUP * 9, model="m" * 200)
    page.set_viewport_size({"width": 320, "height": 700})
    signed_in(page, proxy)
    expect(page.locator("#tops")).to_contain_text(MARKUP)
    expect(page.locator("#calls")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_the_theme_follows_the_system_until_it_is_chosen(proxy, page):
    light, dark = "rgb(245, 246, 248)", "rgb(14, 16, 21)"
    body = signed_in(page, proxy).locator("body")
    expect(body).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    page.locator("#theme").click()
    page.reload()
    expect(body).to_have_css("background-color", light)


def test_a_pasted_key_signs_in_and_is_kept_nowhere(proxy, page):
    page.goto(proxy.url)
    expect(page.locator("pre")).to_have_text(f"route dashboard --url {proxy.url}")
    page.get_by_label("paste your key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not accept that key")
    page.get_by_label("paste your key").fill(f" {KEY} ")
    page.keyboard.press("Enter")
    expect(page.locator("#live")).to_have_text("Live")
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")
    assert KEY not in f"{history} {page.context.storage_state()}"
    assert (page.url, page.evaluate("document.cookie")) == (f"{proxy.url}/", "")
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in to the dashboard")


def test_it_says_when_the_proxy_is_out_of_reach_and_recovers(proxy, page):
    signed_in(page, proxy).context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    page.context.set_offline(False)
    expect(page.locator("#live")).to_have_text("Live")
