import pytest

from tests.agents.offline import offline_world
from tests.agents.workplace import Workplace


@pytest.fixture
def place(tmp_path, monkeypatch):
    with offline_world(tmp_path / "home", monkeypatch) as world:
        yield Workplace(world, tmp_path)


@pytest.fixture
def shared(world, monkeypatch):
    """A proxy at ROUTER_URL, which spares each run the start of its own."""
    proxy = world.serve()
    monkeypatch.setenv("ROUTER_URL", proxy.url)
    return proxy
