"""What forges deliver: whose it is, and what it asks for."""
