import os

import pytest
from hypothesis import HealthCheck, settings

from provider import Provider
from rig import Rig

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_environment(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LCM_", "OPENCLAW_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path))


@pytest.fixture
async def make_rig(tmp_path):
    made = []

    def make(**options):
        made.append(Rig(tmp_path, **options))
        return made[-1]

    yield make
    for one in made:
        await one.close()


@pytest.fixture
async def rig(make_rig):
    return make_rig()


@pytest.fixture
def provider():
    made = Provider()
    yield made
    made.close()
