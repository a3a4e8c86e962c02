import httpx
import pytest

from router.server.dashboard import sign_ins
from tests.browser import new_link
from tests.programs import free_port
from tests.world import KEY

VIEWS = ("/dashboard/present", "/dashboard/spending", "/dashboard/advice")


@pytest.fixture
def visitor():
    """A browser's cookies, and no key."""
    with httpx.Client(follow_redirects=True, headers={"accept": "text/html"}, verify=False) as client:
        yield client


def test_without_a_key_nothing_is_shown_but_what_to_do(proxy, visitor):
    page = visitor.get(proxy.url)
    assert (page.status_code, "route dashboard" in page.text) == (401, True)
    assert {visitor.get(proxy.url + view).status_code for view in VIEWS} == {401}
    assert visitor.post(f"{proxy.url}/dashboard/links").status_code == 401
    assert visitor.get(proxy.url, params={"link": "<é>"}).status_code == 401
    assert visitor.get(proxy.url, headers={"accept": "*/*"}).json()["error"]["code"] == "invalid_api_key"
    assert proxy.http.get("/").status_code == 200


def test_a_link_works_once_on_any_node_and_leaves_a_clean_address(world, any_ledger, visitor):
    first, second = world.serve(), world.serve()
    link = new_link(first).replace(first.url, second.url)
    page = visitor.get(link)
    assert (page.status_code, page.url) == (200, f"{second.url}/")
    cookie = page.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    behind_one_name = {"host": second.url.removeprefix("http://"), "cookie": cookie.partition(";")[0]}
    assert {visitor.get(first.url + view, headers=behind_one_name).status_code for view in VIEWS} == {200}
    assert visitor.get(link).status_code == 200
    visitor.cookies.clear()
    again = visitor.get(link)
    assert (again.status_code, "has been used" in again.text) == (401, True)


def test_the_cookie_opens_nothing_but_the_dashboards_reads(world, proxy, visitor):
    visitor.get(new_link(proxy)).raise_for_status()
    (token,) = visitor.cookies.values()
    for request in ("POST /v1/chat/completions", "POST /dashboard/links", "GET /v1/budget", "GET /metrics"):
        method, path = request.split()
        assert visitor.request(method, proxy.url + path, headers={"x-route-key": token}).status_code == 401
    visitor.cookies.clear()
    assert visitor.get(proxy.url, params={"link": token}).status_code == 401
    assert not any(token.encode() in file.read_bytes() for file in world.home.glob("ledger*"))


def test_signing_out_ends_the_cookie_itself(proxy, visitor):
    cookie = visitor.get(new_link(proxy)).history[0].headers["set-cookie"].partition(";")[0]
    assert visitor.post(f"{proxy.url}/dashboard/sign-out").status_code == 204
    assert visitor.get(proxy.url, headers={"cookie": cookie}).status_code == 401


@pytest.mark.parametrize("kind", ["link", "cookie"])
def test_what_has_expired_is_refused(proxy, visitor, monkeypatch, kind):
    monkeypatch.setitem(sign_ins.LIFETIMES, kind, 0)
    assert visitor.get(new_link(proxy)).status_code == 401


def test_links_do_not_pile_up(proxy, visitor, monkeypatch):
    monkeypatch.setattr(sign_ins, "MOST_FOR_A_KEY", 2)
    links = [new_link(proxy) for _ in range(3)]
    assert [visitor.get(link, follow_redirects=False).status_code for link in links] == [401, 303, 303]


def test_a_team_key_sees_its_own_calls_and_alerts_until_it_is_revoked(world, proxy, visitor):
    key = world.json("keys", "create", "ana")["key"]
    world.spend(1, key="ana", project="hers")
    world.spend(30, key="bo", project="not-hers")
    assert all("not-hers" in proxy.http.get(view).text for view in VIEWS[:2])
    visitor.get(new_link(proxy, key)).raise_for_status()
    present, spending, _ = replies = [visitor.get(proxy.url + view) for view in VIEWS]
    assert not any("not-hers" in reply.text for reply in replies)
    assert (present.json()["key"], len(present.json()["calls"]), present.json()["alerts"]) == ("ana", 1, [])
    assert spending.json()["report"]["total"]["cost_usd"] == 1
    world.route("keys", "revoke", "ana")
    assert {visitor.get(proxy.url + view).status_code for view in VIEWS} == {401}


def test_the_command_opens_a_link_that_does_not_hold_the_key(world, proxy, visitor, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", lambda link: opened.append(link) or True)
    world.route("dashboard", "--url", proxy.url)
    monkeypatch.setattr("webbrowser.open", lambda link: False)
    monkeypatch.setenv("ROUTER_URL", f"{proxy.url}/v1/")
    for link in (*opened, world.route("dashboard").stdout.strip(), world.json("dashboard")["url"]):
        assert KEY not in link
        assert visitor.get(link).history[0].status_code == 303
    assert len(opened) == 1


def test_the_command_says_what_is_missing(world, proxy, monkeypatch):
    assert "route serve" in world.route("dashboard", "--url", f"127.0.0.1:{free_port()}", status=1).output
    monkeypatch.setenv("ROUTER_API_KEY", "another")
    assert "ROUTER_API_KEY" in world.route("dashboard", "--url", proxy.url, status=1).output
