"""Runs commands apart from the machine, and captures what they print."""
