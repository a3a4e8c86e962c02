import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

SONNET = "claude-sonnet-5-6"


def table(**changes):
    entry = {"litellm_provider": "anthropic", "mode": "chat", "max_input_tokens": 200_000}
    return {SONNET: {**entry, "input_cost_per_token": 7e-6, "output_cost_per_token": 21e-6, **changes}}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "table.json").write_text(json.dumps(table()))
    return tmp_path / "table.json"


def test_prices_show_each_rate_and_where_it_is_from(world):
    world.configure(engines={"PNK": {"price": {"input": 3, "output": 15, "cache_read": 0.075}}})
    shown = world.json("prices")
    assert shown["table"]["source"].startswith("litellm ")
    own = next(model for model in shown["models"] if model["engine"] == "PNK")
    assert (own["input"], own["cache_read"], own["source"]) == (3, 0.075, "engines.PNK.price")
    assert "0.075" in world.route("prices", SONNET.upper()).stdout
    assert "installed" in world.route("prices", "claude-opus-5-6").stdout
    assert [model["engine"] for model in world.json("prices", "Sonnet")["models"]] == ["PNC", "PNK"]
    assert "No price is known" in world.route("prices", "nonesuch", status=2).stderr


def test_an_update_shows_what_changed_and_past_calls_keep_their_cost(world, file):
    before = world.json("record", "PNC", "100k", 0)["cost_usd"]
    text = world.route("prices", "update", file).stdout
    assert "-> 7.00" in text
    assert "anthropic/claude-haiku-5-5, which keeps its price" in text
    assert world.json("record", "PNC", "100k", 0)["cost_usd"] == 0.7
    assert world.json("report")["total"]["cost_usd"] == pytest.approx(before + 0.7)
    assert world.json("prices")["table"]["source"] == str(file)
    assert "Nothing changed" in world.route("prices", "update", file).stdout


def test_an_update_can_be_fetched_and_its_token_is_not_kept(world, file):
    handler = partial(SimpleHTTPRequestHandler, directory=file.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        missing = world.route("prices", "update", f"{url}/none?token=hush", status=1).stderr
        world.route("prices", "update", f"{url}/table.json?token=hush")
        server.shutdown()
    assert "/none could not be fetched (status 404)" in missing
    shown = world.json("prices", "PNK")
    assert (shown["table"]["source"], shown["models"][0]["input"]) == (f"{url}/table.json", 7)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<html>", "not a price table"),
        ({"name": {"a": 1}}, "prices no model"),
        ({"other": table()[SONNET], **table(input_cost_per_token=0)}, "no usable price"),
        ({"other": table()[SONNET], **table(output_cost_per_token=-1)}, "no usable price"),
        (table(input_cost_per_token=3), "per token"),
        (table(output_cost_per_token=0), "times cheaper"),
        (table(input_cost_per_token=2e-12), "times cheaper"),
        (table(max_input_tokens="many"), "not a number"),
    ],
)
def test_a_bad_table_changes_nothing(world, file, content, cause):
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    assert cause in world.route("prices", "update", file, status=2).stderr
    assert not (world.home / "prices.json").exists()


def test_an_agent_cannot_lower_its_own_prices(world, file):
    assert "inside a run" in world.route("prices", "update", file, env={"ROUTER_EXEC": "1"}, status=1).stderr
