"""The read-only view of the machine, and the unprivileged user, that both isolates and commands get."""
