import pytest

from tests.agents.offline import offline_world
from tests.agents.workplace import Workplace


@pytest.fixture
def place(tmp_path, monkeypatch):
    with offline_world(tmp_path / "home", monkeypatch) as world:
        yield Workplace(world, tmp_path)
