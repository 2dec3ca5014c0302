"""Image stubs: the ways to take one image."""
