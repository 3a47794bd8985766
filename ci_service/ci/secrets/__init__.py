"""Secrets: sealed at rest, and given only to the runs that may have them."""
