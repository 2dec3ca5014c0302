"""The values that the other rooms take and return: frames, stacks, libraries, options, maps and snapshots."""
