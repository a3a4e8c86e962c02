import pytest

from tests.engines import relaying
from tests.engines.relaying import answer, attempt_of, offer_of

relay, provider = relaying.relay, relaying.provider
OLD_CLAUDE = "anthropic/claude-haiku-4-5"
ADAPTIVE = {"type": "adaptive"}


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


@pytest.mark.parametrize(
    ("format", "model", "asked", "sent"),
    [
        ("messages", None, {"temperature": 0, "top_k": 5}, {"temperature": None, "top_k": None}),
        ("messages", OLD_CLAUDE, {"temperature": 0}, {"temperature": 0}),
        ("messages", OLD_CLAUDE, {"thinking": budget(31_999)}, {"thinking": budget(12_288)}),
        ("messages", OLD_CLAUDE, {"thinking": budget(2000)}, {"thinking": budget(2000)}),
        ("messages", OLD_CLAUDE, {"thinking": budget(2000), "cap": 1000}, {"thinking": None}),
        ("messages", None, {"thinking": budget(2000)}, {"thinking": ADAPTIVE}),
        ("messages", None, {"thinking": {"type": "disabled"}}, {"thinking": None}),
        (
            "messages",
            None,
            {"thinking": budget(2000), "model": "claude-sonnet-5-6"},
            {"thinking": budget(2000)},
        ),
        (
            "messages",
            OLD_CLAUDE,
            {
                "thinking": ADAPTIVE,
                "output_config": {"effort": "high"},
                "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
            },
            {"thinking": None, "output_config": None, "context_management": None},
        ),
        ("messages", None, {"fallbacks": "default", "speed": "fast"}, {"fallbacks": None, "speed": None}),
        ("messages", None, {"max_tokens": None, "cap": None}, {"max_tokens": 64_000}),
        ("chat", None, {"max_tokens": 50}, {"max_tokens": None, "max_completion_tokens": 50}),
        ("chat", None, {"cap": None}, {"max_tokens": None, "max_completion_tokens": None}),
        (
            "chat",
            None,
            {"reasoning_effort": "none", "top_p": 0.5},
            {"reasoning_effort": "low", "top_p": None},
        ),
        (
            "chat",
            "openai/gpt-4o",
            {"reasoning_effort": "low", "top_p": 0.5},
            {"reasoning_effort": None, "top_p": 0.5},
        ),
        (
            "responses",
            "openai/gpt-4o",
            {"reasoning": {"effort": "high"}, "include": ["reasoning.encrypted_content"]},
            {"reasoning": None, "include": []},
        ),
        (
            "gemini",
            None,
            {
                "generation_config": {
                    "temperature": 0,
                    "thinking_config": {"thinking_budget": 30_000},
                    "seed": 1,
                }
            },
            {
                "generationConfig": {
                    "thinkingConfig": {"thinkingBudget": 12_288},
                    "seed": 1,
                    "maxOutputTokens": 16_384,
                }
            },
        ),
    ],
)
async def test_settings_are_fitted_to_the_model(relay, provider, format, model, asked, sent):
    await answer(relay, attempt_of(format, offer_of(provider, model), **asked))
    assert {name: provider.calls[0].body.get(name) for name in sent} == sent
