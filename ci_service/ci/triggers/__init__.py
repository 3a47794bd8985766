"""Which commits get a run, and which runs go on."""
