"""What the readers and writers share: limits, units, tables and HDF5."""
