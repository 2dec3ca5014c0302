"""Checks against the papers. Each public module has `run(out)`, which draws PNGs into `out` and returns Markdown."""
