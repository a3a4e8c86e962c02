import pytest
import tzlocal


@pytest.fixture
def set_zone(monkeypatch):
    def choose(name):
        monkeypatch.setenv("TZ", name)
        tzlocal.reload_localzone()

    yield choose
    monkeypatch.undo()
    tzlocal.reload_localzone()


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few hundred calls make many blocks and many batches."""
    monkeypatch.setattr("router.store.blocks.BLOCK_ROWS", 64)
    monkeypatch.setattr("router.reports.queries.BLOCK_ROWS", 64)
    monkeypatch.setattr("router.reports.importing.BATCH", 50)
