"""Measurements of dynwf, beside its peers where they can do the same work."""
