"""`python -m beamline_plugin` is the `beamline-plugin` command."""

from .cli import main

main()
