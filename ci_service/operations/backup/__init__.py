"""One file with a snapshot of the database and all that it names."""
