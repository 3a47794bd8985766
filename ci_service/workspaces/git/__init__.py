"""Getting commits and LFS objects from an origin into a mirror."""
