"""What commands wrote: sealing, stacking and reading it."""
