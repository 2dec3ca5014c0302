"""MANTiS's file plugins, called without its window."""

import contextlib
import importlib
import io
from unittest import mock

import numpy as np

_loadtxt = np.loadtxt


def plugin(name):
    with contextlib.redirect_stdout(io.StringIO()):
        return importlib.import_module(f"mantis_xray.file_plugins.file_{name}")


def read(name, path):
    """Return MANTiS's stack, whose `absdata` is (x, y, energy).

    Its .xim reader asks NumPy for integers, which NumPy 2.3 and later refuse for "353.25". Here they are truncated,
    as earlier versions did.
    """
    reader = plugin(name)  # first, since importing MANTiS prints
    from mantis_xray.analysis import data_stack, data_struct

    stack = data_stack.data(data_struct.h5())
    truncating = mock.patch("numpy.loadtxt", lambda file, dtype: _loadtxt(file).astype(dtype))
    with truncating, contextlib.redirect_stdout(io.StringIO()):
        reader.read(str(path), stack, (0, 0, 0))
    return stack
