"""The one loop over a stack's frames, which every plan runs."""
