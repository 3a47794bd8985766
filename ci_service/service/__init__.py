"""Builds the service from its parts, in one place."""
