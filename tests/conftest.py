import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.postgres import any_ledger, postgres, postgres_ledger  # noqa: F401 - fixtures
from tests.programs import real_ollama  # noqa: F401 - a fixture
from tests.simulated import Anthropic, Gemini, Ollama, OpenAI

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A test may import litellm before the product does, and it would then go to the network.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")

_OURS = ("ROUTER_", "COST_", "ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_", "PNK_", "CLAUDE")


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    """No test sees the developer's keys, settings or ledger."""
    for name in os.environ:
        if name.startswith(_OURS):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ROUTER_HOME", str(tmp_path / "home"))
    # Empty counts as unset. Setting it here undoes what `--config` leaves behind.
    monkeypatch.setenv("ROUTER_CONFIG", "")
    monkeypatch.setenv("ROUTER_COMMAND", "route")


@pytest.fixture
def world(tmp_path, monkeypatch):
    from tests.world import World

    with ExitStack() as cleanups:
        providers = Anthropic(), Anthropic("sk-ant-second"), OpenAI(), Gemini(), Ollama()
        for provider in providers:
            cleanups.enter_context(provider)
        yield World(tmp_path / "home", providers, monkeypatch, cleanups)


@pytest.fixture
def proxy(world):
    """For a test that needs no settings of its own. Others configure first, and then call `world.serve()`."""
    return world.serve()
