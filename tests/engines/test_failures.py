import json
import time
from datetime import datetime, timedelta
from email.utils import formatdate
from zoneinfo import ZoneInfo

import pytest

from router.clients import refusal
from router.engines.failures import from_event, from_reply, scrub
from router.errors import EngineFailure
from router.types import Engine, Offer, Secret
from tests.engines import relaying
from tests.engines.relaying import answer, attempt_of, every_format, offer_of
from tests.simulated import Failure

relay, provider = relaying.relay, relaying.provider
OFFER = Offer(
    engine=Engine(name="E", provider="openai"),
    model="openai/m",
    context=8000,
    max_output=9,
    abilities=frozenset(),
)


async def failure_of(relay, format, offer, **fields):
    attempt = attempt_of(format, offer, **fields)
    with pytest.raises(EngineFailure) as caught:
        await answer(relay, attempt)
    assert not attempt.reading.billable
    return caught.value


def judged(status, message, headers=None, offer=OFFER):
    body = json.dumps({"error": {"message": message}}).encode()
    return from_reply(offer, status, headers or {}, body, same_format=True)


@every_format
async def test_each_provider_s_errors_are_told_apart(relay, provider, format):
    provider.script(
        Failure.overloaded(), Failure.rate_limited(7), Failure(400, "Bad tool"), Failure(404, "No model")
    )
    failures = [await failure_of(relay, format, offer_of(provider)) for _ in range(4)]
    assert [(failure.kind, failure.retry_after) for failure in failures] == [
        ("transient", None),
        ("transient", 7),
        ("client", None),
        ("down", None),
    ]
    assert json.loads(failures[2].original.body) == provider.error_body(Failure(400, "Bad tool"))


@pytest.mark.parametrize(
    ("format", "error"),
    [("messages", Failure.spend_limit()), ("chat", Failure.insufficient_quota()), ("chat", Failure(402))],
)
async def test_a_limit_that_waiting_does_not_cure_is_exhausted(relay, provider, format, error):
    provider.script(error)
    assert (await failure_of(relay, format, offer_of(provider))).kind == "exhausted"


@pytest.mark.parametrize("format", ["gemini"])
async def test_a_daily_quota_lasts_until_midnight_pacific(relay, provider, format):
    provider.script(Failure.daily_quota(30))
    failure = await failure_of(relay, format, offer_of(provider))
    ends = datetime.fromtimestamp(time.time() + failure.retry_after, ZoneInfo("America/Los_Angeles"))
    assert failure.kind == "exhausted"
    assert (ends + timedelta(seconds=1)).strftime("%H:%M") == "00:00"


@every_format
async def test_a_refused_key_is_the_engine_s_fault_and_not_the_client_s(relay, provider, format):
    failure = await failure_of(relay, format, offer_of(provider, api_key=Secret("wrong-key")))
    assert (failure.kind, refusal(failure, {}, format).status) == ("down", 502)
    assert "engines.E" in str(failure)


@every_format
async def test_overflow_reaches_the_client_in_a_form_that_makes_it_compact(relay, provider, format):
    provider.context = 100
    field = {
        "chat": "messages",
        "messages": "system",
        "responses": "instructions",
        "gemini": "systemInstruction",
    }[format]
    long = {"messages": [{"role": "user", "content": "x" * 4000}]}
    long["systemInstruction"] = {"parts": [{"text": "x" * 4000}]}
    failure = await failure_of(relay, format, offer_of(provider), **{field: long.get(field, "x" * 4000)})
    status, _, body = refusal(failure, {}, format)
    assert (failure.kind, status) == ("overflow", 400)
    assert str(failure).endswith("tokens > 100 maximum")
    assert (b"context_length_exceeded" if format in ("chat", "responses") else b"prompt is too long") in body


@every_format
async def test_the_key_is_in_no_part_of_a_failure(relay, provider, format):
    provider.script(Failure(500, f"Error at ?key={provider.key}", headers={"x-debug": provider.key}))
    failure = await failure_of(relay, format, offer_of(provider))
    assert provider.key not in f"{failure} {failure.original} {failure.__context__!r}"
    assert b"?key=[key]" in failure.original.body


def test_a_key_is_scrubbed_in_any_spelling_but_a_placeholder_leaves_words_alone():
    assert scrub("ab/cd+efg ab%2Fcd%2Befg ab\\/cd+efg", ["ab/cd+efg"]) == "[key] [key] [key]"
    assert scrub("context", ["x", None]) == "context"


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Your credit balance is too low to access the Anthropic API.", "exhausted"),
        (400, "the input length exceeds the context length", "overflow"),
        (400, "max_tokens: 9 > 5, which is the maximum allowed number of output tokens", "client"),
        (404, "Item with id 'rs_1' not found.", "client"),
        (403, "CachedContent not found (or permission denied)", "client"),
        (403, "Your key lacks permission", "down"),
        (408, "Request timeout", "transient"),
    ],
)
def test_the_wording_decides_where_the_status_does_not(status, message, kind):
    assert judged(status, message).kind == kind


def test_a_refused_login_goes_back_to_its_client_to_be_renewed():
    engine = Engine(name="E", provider="anthropic", billing="subscription")
    offer = Offer(engine=engine, model="anthropic/m", context=1, max_output=1, abilities=frozenset())
    failure = judged(401, "OAuth token has expired", offer=offer)
    assert (failure.kind, failure.original.status) == ("client", 401)


@pytest.mark.parametrize(
    ("headers", "message", "delay"),
    [
        ({"Retry-After-Ms": "1500", "Retry-After": "2"}, "", 1.5),
        ({}, "Please try again in 1m30.5s.", 90.5),
        ({}, "Please try again in 250ms.", 0.25),
        ({"Retry-After": "nan"}, "", None),
        ({"Retry-After": formatdate(0, usegmt=True)}, "", 0),
    ],
)
def test_a_delay_is_read_however_it_is_given(headers, message, delay):
    assert judged(429, message, headers).retry_after == delay


@pytest.mark.parametrize("body", [b"", b"<html>Bad gateway</html>" * 999, b"\xff", b"[]", b'{"error": 5}'])
def test_an_error_that_is_no_json_is_reworded_briefly(body):
    failure = from_reply(OFFER, 502, {}, body, same_format=True)
    assert (failure.kind, failure.original, len(str(failure)) < 700) == ("transient", None, True)


def test_an_error_event_is_judged_by_its_code():
    body = b'{"type":"response.failed","response":{"error":{"code":"insufficient_quota","message":"No"}}}'
    assert from_event(OFFER, body, same_format=False).kind == "exhausted"
