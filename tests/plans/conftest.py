import pytest

from support.scans import Documents


@pytest.fixture
def documents(RE):
    collected = Documents()
    RE.subscribe(collected)
    return collected
