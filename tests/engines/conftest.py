import pytest

from tests.engines.translation_rig import running_rig


@pytest.fixture
async def rig():
    async with running_rig() as rig:
        yield rig
