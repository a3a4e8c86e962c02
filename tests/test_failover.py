"""What happens when an engine fails."""

import pytest

from tests.simulated import Failure, Reply

REVIEW = {"x-route-task": "review"}
RESEARCH = {"x-route-task": "research"}


def test_a_transient_failure_is_retried_once_on_the_same_engine(world, proxy):
    world.openai.script(Failure.overloaded())
    assert proxy.chat(headers=REVIEW).headers["x-route-engine"] == "PNX"
    assert len(world.openai.calls) == 2
    assert [call.outcome for call in world.calls()] == ["ok"]


@pytest.mark.parametrize("stream", [False, True])
def test_after_a_second_failure_the_next_candidate_serves_and_the_first_rests(world, proxy, stream):
    world.openai.default = Failure.server_error()
    reply = proxy.chat(headers=REVIEW, stream=stream)
    assert (reply.status_code, reply.headers["x-route-engine"]) == (200, "PNC")
    assert "PNX/gpt-6.2-sol failed" in reply.headers["x-route-reason"]
    assert proxy.chat("Another", headers=REVIEW).headers["x-route-engine"] == "PNC"
    assert len(world.openai.calls) == 2
    assert [(call.engine, call.cost) for call in world.calls() if call.outcome == "error"] == [("PNX", 0)]
    assert [entry["event"] for entry in world.json("budget", "log", "--alerts")] == ["engine_down"]
    assert {engine["name"]: engine["health"] for engine in world.json("engines")}["PNX"] == "resting"


def test_a_resting_engine_is_still_tried_when_nothing_else_can_serve(world, proxy):
    world.openai.script(Failure.server_error(), Failure.server_error())
    assert proxy.chat(model="PNX").status_code == 500
    assert proxy.chat(model="PNX").status_code == 200


def test_a_long_retry_delay_is_honoured_by_resting_the_engine(world, proxy):
    world.openai.script(Failure.rate_limited(60))
    assert proxy.chat(model="PNX").status_code == 429
    again = proxy.chat(model="PNX")
    assert again.status_code == 429
    assert 0 < int(again.headers["retry-after"]) <= 60
    assert len(world.openai.calls) == 1


def test_a_daily_quota_rests_the_engine_whatever_delay_it_shows(world, proxy):
    world.gemini.script(Failure.daily_quota(retry_after=30))
    assert [proxy.chat(headers=RESEARCH).headers["x-route-engine"] for _ in range(2)] == ["PNC", "PNC"]
    assert len(world.gemini.calls) == 1


def test_a_clients_own_mistake_is_neither_retried_nor_held_against_the_engine(world, proxy):
    world.openai.script(Failure(400, "Invalid value for 'seed'."))
    refused = proxy.chat(headers=REVIEW)
    assert (refused.status_code, refused.json()["error"]["message"]) == (400, "Invalid value for 'seed'.")
    assert proxy.chat(headers=REVIEW).headers["x-route-engine"] == "PNX"
    assert (len(world.openai.calls), len(world.claude.calls)) == (2, 0)


def test_a_free_engines_failure_opens_no_paid_one_that_the_mode_forbids(world, proxy):
    world.spend(47.5)
    world.gemini.default = world.ollama.default = Failure.server_error()
    assert proxy.chat().status_code >= 500
    assert not world.claude.calls + world.second_claude.calls + world.openai.calls


def test_an_error_event_before_any_content_fails_over(world, proxy):
    world.claude.default = Reply(error_after=0)
    reply = proxy.messages(stream=True, headers={"x-route-task": "architecture"})
    assert reply.headers["x-route-engine"] == "PNK"
    assert reply.text.count("event: message_start") == 1


def test_a_stream_that_breaks_after_content_ends_in_an_error_and_is_booked_from_what_was_seen(world, proxy):
    world.claude.default = Reply(chunks=10, break_after=3)
    reply = proxy.messages(stream=True, headers={"x-route-task": "architecture"})
    assert "event: error" in reply.text
    [call] = world.calls()
    assert (call.outcome, call.estimated, call.input_tokens > 0, call.output_tokens > 0) == (
        "broken",
        True,
        True,
        True,
    )
    assert not world.second_claude.calls


def test_an_engine_that_is_not_listening_costs_nothing(world, proxy):
    world.openai.stop()
    assert proxy.chat(headers=REVIEW).headers["x-route-engine"] == "PNC"
    assert [(call.engine, call.cost > 0) for call in world.calls()] == [("PNX", False), ("PNC", True)]


def test_an_engines_quota_takes_it_out_of_the_running_and_leaves_the_mode_alone(world):
    proxy = world.configure(engines={"PNG": {"quotas": [{"requests": 2, "window": "1h"}]}}).serve()
    replies = [proxy.chat(headers=RESEARCH) for _ in range(3)]
    assert [reply.headers["x-route-engine"] for reply in replies] == ["PNG", "PNG", "PNC"]
    assert replies[-1].headers["x-route-mode"] == "quality_first"
    named = proxy.chat(model="PNG")
    assert (named.status_code, int(named.headers["retry-after"]) > 3000) == (429, True)


@pytest.mark.parametrize("ask", ["chat", "messages"])
def test_a_key_in_a_providers_error_reaches_no_reply_log_or_row(world, proxy, caplog, ask):
    world.claude.default = Failure.leaking(world.claude.key)
    reply = getattr(proxy, ask)(model="PNC")
    assert reply.status_code == 500
    stored = b"".join(file.read_bytes() for file in world.home.glob("ledger*"))
    assert world.claude.key not in reply.text + str(reply.headers) + caplog.text + stored.decode("latin-1")


def test_a_request_that_cannot_be_translated_goes_to_an_engine_that_takes_it_as_it_is(world, proxy):
    headers = {"x-route-task": "architecture"}
    assert proxy.chat(headers=headers, n=2).headers["x-route-engine"] == "PNX"
    assert [call.outcome for call in world.calls()] == ["ok"]
    assert proxy.chat(model="PNC", n=2).status_code == 400
    assert proxy.chat(headers=headers).headers["x-route-engine"] == "PNC"
