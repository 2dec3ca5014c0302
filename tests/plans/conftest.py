import pytest

from support.beamlines import Documents


@pytest.fixture
def documents(RE):
    collected = Documents()
    RE.subscribe(collected)
    return collected
