import doctest
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Only modules with examples are imported: importing the queue server's start-up module would open a catalog.
MODULES = [
    ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
    for package in (ROOT / "beamline_plugin", *ROOT.glob("*/beamline_*/"))
    for file in sorted(package.rglob("*.py"))
    if (package / "py.typed").exists() and ">>> " in file.read_text()
]


@pytest.mark.parametrize("name", sorted(MODULES))
def test_the_examples_in_docstrings_are_true(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted
    assert not failed
