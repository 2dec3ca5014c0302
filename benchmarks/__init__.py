"""Timings and validation figures. They need the peers dependency group."""
