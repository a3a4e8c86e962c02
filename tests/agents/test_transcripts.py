import time
import tracemalloc

import pytest

from router.agents.transcripts import transcript_calls
from router.config.settings import load_settings
from router.errors import BadRequest, SettingsError
from tests.agents.transcribing import SESSION, append, reply, said, signed_in, sub_agent_file, totals
from tests.world import dollars


@pytest.fixture
def transcript(tmp_path):
    return tmp_path / "projects" / "heron" / f"{SESSION}.jsonl"


def read(path, **options):
    return list(transcript_calls(path, load_settings(), **options))


def test_a_reply_on_several_lines_counts_once_at_its_last_count(transcript):
    lines = reply("a", 2, finished=False), said("between"), reply("b"), reply("a", 40), reply("a", 40)
    first, second = read(append(transcript, signed_in("key"), *lines))
    assert (first.id, first.reply_id, first.output_tokens, first.estimated) == (
        "claude_msg_a",
        "msg_a",
        40,
        False,
    )
    assert second.cost == dollars(0.001)


def test_a_forked_session_adds_only_its_own_replies(transcript):
    append(transcript, signed_in("key"), reply("a"))
    copy = reply("a", sessionId="fork", requestSessionId=SESSION)
    append(transcript.with_name("a-fork.jsonl"), signed_in("login"), copy, reply("b", sessionId="fork"))
    calls = read(transcript.parent.parent)
    assert [(call.session, call.billing) for call in calls] == [(SESSION, "paid"), ("fork", "subscription")]


def test_sub_agents_are_paid_for_as_their_session_was_at_the_time(transcript):
    append(transcript, signed_in("key"), reply("a"))
    append(sub_agent_file(transcript), reply("b", agentId="a1"))
    append(transcript, signed_in("login"), reply("c"))
    append(sub_agent_file(transcript, "a2"), reply("d", agentId="a2"))
    for path in (transcript, transcript.parent):
        calls = read(path)
        assert [call.agent for call in calls] == [None, "a1", None, "a2"]
        assert [call.cost for call in calls] == [dollars(0.001)] * 2 + [0] * 2
        assert {call.list_cost for call in calls} == {dollars(0.001)}


def test_cache_writes_are_priced_by_their_lifetime(transcript):
    split = {"ephemeral_5m_input_tokens": 10_000, "ephemeral_1h_input_tokens": 100_000}
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 110_000, "cache_creation": split}
    (call,) = read(append(transcript, signed_in("key"), reply("a", usage=usage)))
    assert (call.cost, call.cache_create_long_tokens) == (dollars(0.42602), 100_000)


def test_a_transcript_that_names_no_payer_follows_the_settings(transcript, monkeypatch):
    append(transcript, reply("a"))
    assert read(transcript)[0].billing == "subscription"
    assert read(transcript, billing="paid")[0].billing == "paid"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-test")
    assert read(transcript)[0].billing == "paid"


def test_other_engines_and_notices_are_never_priced_as_claude(transcript):
    models = "llama3.2:3b", "gpt-6-luna", "qwen9:1b", "<synthetic>"
    calls = read(append(transcript, signed_in("key"), *(reply(model, model=model) for model in models)))
    assert [(call.engine, call.billing) for call in calls] == [("PNO", "free"), ("PNX", "paid")]


def test_a_model_with_no_price_is_an_error_only_when_it_was_paid_for(transcript):
    append(transcript, reply("a", model="claude-unheard-of"))
    assert read(transcript, billing="subscription")[0].estimated
    with pytest.raises(SettingsError, match=r"prices\.claude-unheard-of"):
        read(transcript, billing="paid")


def test_a_damaged_line_is_named_and_the_rest_are_read(transcript, caplog):
    cut_text = reply("a", text="half a pair: \ud83d")
    append(transcript, b"\xef\xbb\xbf", cut_text, b'{"usage": {"inp\n', reply("b", -5), b"\r\n", reply("c"))
    append(transcript, b'{"usage": "still being writ')
    assert [call.reply_id for call in read(transcript)] == ["msg_a", "msg_c"]
    assert [record.args[1] for record in caplog.records] == [2, 3]


def unlisted_outputs(path):
    return [call.output_tokens for call in read(path) if "unlisted" in call.id]


def test_what_only_the_totals_hold_is_counted_once_for_each_stretch(transcript):
    append(transcript, signed_in("key"), reply("a"), reply("a"))
    append(sub_agent_file(transcript), reply("b"))
    append(transcript, totals(230, model="claude-sonnet-5-6[1m]"), reply("c"), totals(337), totals(337))
    append(transcript, reply("still going"))
    assert unlisted_outputs(transcript.parent) == [30, 7]
    assert sum(call.cost for call in read(transcript)) == dollars(0.00437)


def test_totals_that_lag_behind_the_replies_do_not_count_them_again(transcript):
    append(transcript, reply("a"), reply("b"), totals(100), reply("c"), totals(305))
    assert unlisted_outputs(transcript) == [5]


def test_opening_totals_may_hold_a_reply_that_is_written_after_them(transcript):
    append(transcript, signed_in("key"), totals(105))
    assert unlisted_outputs(transcript) == []
    append(transcript, reply("a"), totals(130))
    assert unlisted_outputs(transcript) == [30]


def test_a_reply_from_before_the_totals_is_in_them_wherever_its_line_is(transcript):
    start = time.time_ns() // 10**6
    append(transcript, signed_in("key"), reply("a"), totals(207, start=start), reply("b"))
    assert unlisted_outputs(transcript) == [7]


def test_a_fork_counts_on_from_its_opening_totals(transcript):
    append(transcript, totals(900), reply("a", requestSessionId="parent"), reply("b"), totals(1007))
    assert unlisted_outputs(transcript) == [7]


def test_totals_that_cannot_be_matched_with_the_replies_add_nothing(transcript):
    append(transcript, reply("a"), totals(130, model="claude-opus-5-6"), b'{"type":"cost-state","start\n')
    assert unlisted_outputs(transcript) == []


@pytest.mark.parametrize(("start", "outputs"), [(1, [7]), (17 * 10**11, [800, 7])])
@pytest.mark.parametrize(
    "copy", [{"requestSessionId": "parent"}, {"type": "system", "subtype": "compact_boundary"}]
)
def test_a_fork_does_not_count_totals_that_it_inherited(transcript, copy, start, outputs):
    copied = reply("a", timestamp="2020-01-01T00:00:00Z", **copy)
    append(transcript, copied, reply("b"), totals(900, start=start))
    append(transcript, reply("c"), totals(1007, start=start))
    assert unlisted_outputs(transcript) == outputs


@pytest.mark.parametrize(("provider", "outputs"), [("anthropic", [30]), ("customEndpoint", [])])
def test_totals_are_left_to_a_proxy_that_may_have_booked_them(world, proxy, transcript, provider, outputs):
    proxy.messages()
    append(transcript, signed_in("token", provider), reply("a"), totals(130))
    assert unlisted_outputs(transcript) == outputs


def test_many_unlisted_calls_are_not_priced_as_one_long_prompt(transcript):
    model = "claude-sonnet-4-5"
    append(transcript, signed_in("key"), reply("a", 0, model=model), totals(0, model=model, inputs=1_000_001))
    assert sum(call.cost for call in read(transcript)) == dollars(3.000003)


def test_a_missing_path_is_refused(transcript):
    with pytest.raises(BadRequest, match="no such file"):
        read(transcript)


def test_memory_does_not_grow_with_the_replies(tmp_path):
    def peak(replies):
        file = append(tmp_path / f"{replies}.jsonl", *map(reply, range(replies)))
        calls = transcript_calls(file, load_settings())
        tracemalloc.start()
        try:
            assert sum(1 for _ in calls) == replies
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10) + 200_000 > peak(3000)
