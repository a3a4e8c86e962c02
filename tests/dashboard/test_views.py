from router.config.settings import load_settings
from router.server.dashboard import views
from router.types import DAY, Labels
from tests.world import dollars


def test_the_figures_are_those_of_the_report_and_the_bars_add_up_to_them(world, proxy):
    for days_ago, engine, usd in ((0, "PNC", 1.1), (0, "PNX", 0.2), (3, "PNC", 2.2), (20, "PNK", 4.4)):
        world.spend(usd, days_ago * DAY, engine=engine, project=engine.lower())
    for days, total in ((1, 1.3), (7, 3.5), (30, 7.9)):
        view = proxy.http.get("/dashboard/spending", params={"days": days}).json()
        assert view["report"]["total"] == world.json("report", days)["total"]
        assert view["tops"]["project"] == world.json("report", days, "--by", "project")["groups"]
        parts = [dollars(part["cost_usd"]) for bar in view["bars"] for part in bar["parts"]]
        assert sum(parts) == dollars(view["report"]["total"]["cost_usd"]) == dollars(total)
    assert len(view["bars"]) == 30
    assert proxy.http.get("/dashboard/spending?days=9").status_code == 400


def test_a_large_ledgers_view_is_reused_but_never_for_another_key(world, monkeypatch):
    monkeypatch.setattr(views, "MANY_CALLS", 1)
    monkeypatch.setattr(views, "REST_FACTOR", 10**9)
    slow, asked = views.SlowViews(), []

    def view(ledger, settings, labels, days):
        asked.append(labels.key)
        return {"key": labels.key}

    for _ in range(2):
        slow.get(view, load_settings(), Labels(key="early"), 7)
        world.spend(1)
    keys = [None, "ana", None, "ana"]
    assert [slow.get(view, load_settings(), Labels(key=key), 7)["key"] for key in keys] == keys
    assert asked == ["early", "early", None, "ana"]
