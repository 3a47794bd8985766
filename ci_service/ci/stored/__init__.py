"""What the database has to do with the store: whose it is, what belongs in it, and what may go."""
