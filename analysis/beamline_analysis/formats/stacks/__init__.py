"""Stacks of images, read from each format in one table of readers."""
