"""Settings as people write them."""

from contextlib import suppress
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from router.budget.windows import Calendar, format_duration, parse_duration, parse_window
from router.cli import route
from router.config.settings import load_settings
from router.pricing.money import parse_count, parse_usd
from router.types import DAY, HOUR, SECOND
from tests.simulated import OpenAI, Reply, Tokens
from tests.world import dollars

NEARLY_AMOUNTS = st.text("0123456789.,_ $+-ekmbhdwsUSD\n\0٣²", max_size=12)


@pytest.fixture
def write(tmp_path):
    def written(text, encoding="utf-8"):
        file = tmp_path / "mine.yaml"
        file.write_bytes(text.encode(encoding))
        return file

    return written


def limits(settings):
    return {budget.name: budget.limit for budget in settings.budgets}


def test_own_budgets_join_the_shipped_ones_and_own_engines_replace_them(write):
    settings = load_settings(
        write("engines: {mine: {model: ollama/qwen3}}\nbudgets: {each: {usd: 5}, weekly: null}")
    )
    assert limits(settings) == {"spend": dollars(50), "window": 8_846_779, "each": dollars(5)}
    assert list(settings.engines) == ["mine"]


def test_settings_come_from_the_option_the_variable_or_home_and_never_the_working_directory(
    tmp_path, monkeypatch
):
    files = {name: tmp_path / name / "engines.yaml" for name in ("here", "home", "variable", "option")}
    for usd, file in enumerate(files.values()):
        file.parent.mkdir()
        file.write_text(f"budgets: {{spend: {{usd: {usd}}}}}")
    monkeypatch.chdir(tmp_path / "here")
    found = [load_settings(environ={"ROUTER_HOME": str(tmp_path / "empty")}), load_settings()]
    monkeypatch.setenv("ROUTER_CONFIG", str(files["variable"]))
    found += [load_settings(), load_settings(files["option"])]
    assert [limits(settings)["spend"] for settings in found] == [dollars(usd) for usd in (50, 1, 2, 3)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_save_it_gives_the_clean_files_result(write, encoding):
    typed = (
        "# café\r\nBudgets:\r\n\r\n\tSpend:\r\n\t\tUSD: $1,200.50\r\n\t\tWindow: 7 Days\r\n\t\tSteer: No\r\n"
    )
    clean = load_settings(write("budgets: {spend: {usd: 1200.5, window: 7d, steer: false}}")).budgets
    assert load_settings(write(typed, encoding)).budgets == clean


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "budgets:\n  spend: {usd: 5, windw: 7d}",
            "line 2: budgets.spend.windw: there is no such setting; did you mean 'window'?",
        ),
        ("budget: {}", "did you mean 'budgets'?"),
        ("budgets: {spend: {usd: 5, tokens: 9}}", "exactly one limit"),
        ("budgets: {spend: {usd: 1,000}}", "without commas"),
        ("budgets: {spend: {usd: 5, window: day, timezone: Asia/Tokio}}", "Asia/Tokyo"),
        ("budgets:\n  spend:\n  usd: 5", "indent its limit"),
        ("budgets: {spend: {usd: 5}, Spend: {usd: 500}}", "given twice"),
        ("modes: {balanced: 80}", "must rise"),
        ("engines: {A: {model: gpt-6-luna}}", "names no provider"),
        ("engines: {A: {model: openai/x, price: {input: 0.000003, output: 0.000015}}}", "write 3"),
        ("engines: {A: {model: openai/gpt-6-luna, api_key_env: sk-live-123}}", "not the key"),
        ("engines: {A: {model: openai/gpt-6-luna, like: PNZ}}", "engines.A.like"),
        ("engines: {A: {model: antropic/claude-sonnet-5-6}}", "did you mean 'anthropic'?"),
        ("budgets: {weeky: null}", "did you mean 'weekly'?"),
        ("```yaml\nbudgets: {}\n```", "remove the ``` lines"),
        ("engines: [", "check the indentation"),
        ("a: " + "[" * 200, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(write, text, expected):
    file = write(text)
    result = CliRunner().invoke(route, ["--config", str(file), "engines"], catch_exceptions=False)
    assert result.exit_code == 2
    assert str(file) in result.stderr
    assert expected in result.stderr
    assert "sk-live" not in result.stderr


def test_a_matrix_beside_the_settings_is_used(world):
    (world.home / "capability_matrix.json").write_text('{"pnx": {"All": 10}}')
    assert world.json("a task", "--type", "chat")["engine"] == "PNX"


@pytest.mark.parametrize(
    ("kind", "settings", "usd"),
    [
        ("openrouter", {"model": "openrouter/qwen/qwen4", "price": {"input": 1, "output": 2}}, None),
        ("deepseek", {"model": "deepseek/deepseek-v4-pro"}, None),
        ("vllm", {"model": "hosted_vllm/qwen4", "free": True, "context": "32k", "like": "PNG"}, 0),
        ("vllm", {"model": "lm_studio/qwen4", "free": True}, 0),
        ("vllm", {"model": "openai/qwen4", "free": True, "formats": ["chat"]}, 0),
    ],
)
def test_a_sixth_engine_takes_a_few_lines_and_gets_its_own_key_alone(world, monkeypatch, kind, settings, usd):
    with OpenAI("sk-sixth" if usd is None else None, compatible=kind, max_output=400_000) as server:
        server.default = Reply(tokens=Tokens(1000, 100))
        monkeypatch.setenv("SIXTH_KEY", "sk-sixth")
        key = {"api_key_env": "SIXTH_KEY"} if usd is None else {}
        proxy = world.configure(
            engines={"sixth": {**settings, **key, "api_base": f"{server.url}/v1"}}
        ).serve()
        for ask in (proxy.chat, proxy.messages):
            assert ask(model="sixth").status_code == 200
        assert not any(world.openai.key in str(request.headers) for request in server.requests)
    [row] = {(call.input_tokens, call.output_tokens, call.estimated, call.cost > 0) for call in world.calls()}
    assert row == (1000, 100, False, usd is None)


@given(NEARLY_AMOUNTS)
def test_amounts_and_windows_are_read_or_refused_and_nothing_else(text):
    for parse in (parse_usd, parse_count, parse_duration):
        with suppress(ValueError):
            assert 0 <= parse(text) <= 10**17
    with suppress(ValueError):
        assert parse_window(text, ZoneInfo("UTC")).end(0) > 0


@given(st.integers(1, 3660 * DAY // SECOND // 1000))
def test_a_duration_reads_back_as_itself(seconds):
    assert parse_duration(format_duration(seconds * SECOND)) == seconds * SECOND


@given(
    st.sampled_from(["day", "week", "month"]),
    st.sampled_from(["UTC", "America/Santiago", "Asia/Kathmandu", "Australia/Lord_Howe", "Europe/Berlin"]),
    st.integers(1_700_000_000 * SECOND, 1_900_000_000 * SECOND),
)
def test_calendar_windows_tile_time_with_no_gap_or_overlap(period, zone, now):
    window = Calendar(period, ZoneInfo(zone))
    start, end = window.start(now), window.end(now)
    assert start <= now < end
    assert (window.start(end), window.start(end - 1)) == (end, start)
    assert end - start >= 23 * HOUR
