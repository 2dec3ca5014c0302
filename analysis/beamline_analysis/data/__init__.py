"""The values that the other rooms take and return: frames, stacks, libraries, options, maps and snapshots."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
