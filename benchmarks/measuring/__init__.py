"""Taking figures, and showing them."""
