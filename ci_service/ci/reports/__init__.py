"""What the outside is told about runs."""
