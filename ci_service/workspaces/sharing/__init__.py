"""Layers on their way to other machines."""
